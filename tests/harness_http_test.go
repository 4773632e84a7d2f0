package tests

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

// The harness's HTTP clients and servers, for what package client cannot send.

// visitor is one way to reach the daemon, with its credentials.
type visitor struct {
	base           string
	transport      *http.Transport
	user, password string
}

func (v visitor) as(user, password string) visitor {
	v.user, v.password = user, password
	return v
}

// request returns the reply, whose body it has read and closed.
func (v visitor) request(c *C, method, target, body string) (*http.Response, []byte) {
	request := must(http.NewRequest(method, v.base+target, strings.NewReader(body)))(c)
	request.Header.Set("Content-Type", "application/json")
	if v.user != "" {
		request.SetBasicAuth(v.user, v.password)
	}
	reply := must(v.transport.RoundTrip(request))(c)
	defer reply.Body.Close()
	return reply, must(io.ReadAll(reply.Body))(c)
}

func (f *fixture) visit(base string, transport *http.Transport) visitor {
	f.cleanup(transport.CloseIdleConnections)
	return visitor{base: base, transport: transport}
}

// onSocket connects as a uid. The kernel notes the credentials of the thread
// that connects, so only that thread changes them.
func (f *fixture) onSocket(d *daemon, uid int) visitor {
	setEffective := func(uid int) error {
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0)); errno != 0 {
			return errno
		}
		return nil
	}
	return f.visit("http://pebble", &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := setEffective(uid); err != nil {
			return nil, err
		}
		defer func() { _ = setEffective(os.Getuid()) }() // the real uid may always be taken back
		return net.Dial("unix", d.socket)
	}})
}

// overTLS connects with a new certificate, which it also returns as PEM.
func (f *fixture) overTLS(c *C, address string, expiry time.Duration, http2 bool) (visitor, string) {
	public, private, err := ed25519.GenerateKey(nil)
	c.Assert(err, IsNil)
	template := &x509.Certificate{NotAfter: time.Now().Add(expiry)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))(c)
	// It is the daemon's view of us that is under test, so we do not pin its key.
	config := &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
	return f.visit("https://"+address, &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: http2}),
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// sendRaw opens a connection to the daemon's socket, and writes text to it.
func (f *fixture) sendRaw(d *daemon, text string) net.Conn {
	return f.sendRawTo(d.c, "unix", d.socket, text)
}

// readUntilClosed fails the test if the daemon does not close the connection.
func readUntilClosed(c *C, conn net.Conn) string {
	text, err := io.ReadAll(conn)
	c.Assert(err, Not(testutil.ErrorIs), os.ErrDeadlineExceeded)
	return string(text)
}

// readReply returns the status and the body of one reply.
func readReply(c *C, conn net.Conn) (status int, body string) {
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	c.Assert(err, IsNil)
	defer reply.Body.Close()
	return reply.StatusCode, string(must(io.ReadAll(reply.Body))(c))
}

func (f *fixture) serveHTTP(handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	f.cleanup(server.Close)
	return server.URL
}

// serveHTTPS returns a server's URL, and the authority that vouches for it.
func (f *fixture) serveHTTPS(handler http.Handler) (url, authority string) {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog, server.EnableHTTP2 = log.New(io.Discard, "", 0), true
	server.StartTLS()
	f.cleanup(server.Close)
	return server.URL, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

const strangerUID, guestUID = 54321, 54322

func noticeOf(key int, data string) string {
	return fmt.Sprintf(`{"action":"add","type":"custom","key":"a.b/n%d","data":{%s"-":""}}`, key, data)
}
