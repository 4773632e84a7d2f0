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

// This file holds the harness's HTTP servers, and its clients for requests that package client cannot send.

// visitor is a plain HTTP client of the daemon, with a transport and optional basic-auth credentials.
type visitor struct {
	base           string
	transport      *http.Transport
	user, password string
}

func (v visitor) as(user, password string) visitor {
	v.user, v.password = user, password
	return v
}

// request sends one request, and returns the reply and its whole body.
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

// onSocket returns a client that connects to the daemon's unix socket as uid. The kernel records the
// credentials of the thread that connects, so only that thread changes its uid.
func (f *fixture) onSocket(d *daemon, uid int) visitor {
	setEffective := func(uid int) error {
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0)); errno != 0 {
			return errno
		}
		return nil
	}
	dial := func(context.Context, string, string) (net.Conn, error) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := setEffective(uid); err != nil {
			return nil, err
		}
		// A thread may always return to its real uid, so this cannot fail.
		defer func() { _ = setEffective(os.Getuid()) }()
		return net.Dial("unix", d.socket)
	}
	return f.visit("http://pebble", &http.Transport{DialContext: dial})
}

// overTLS connects with a new certificate, which it also returns as PEM.
func (f *fixture) overTLS(c *C, address string, expiry time.Duration, http2 bool) (visitor, string) {
	public, private, err := ed25519.GenerateKey(nil)
	c.Assert(err, IsNil)
	template := &x509.Certificate{NotAfter: time.Now().Add(expiry)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))(c)
	certificate := tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
	// The tests are about how the daemon identifies a client, so the client does not verify the daemon's key.
	config := &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{certificate}}
	return f.visit("https://"+address, &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: http2}),
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// sendRaw opens a connection to the daemon's socket, and writes text to it.
func (f *fixture) sendRaw(d *daemon, text string) net.Conn {
	return f.sendRawTo(d.c, "unix", d.socket, text)
}

// sendRawTo is like sendRaw, for any address.
func (f *fixture) sendRawTo(c *C, network, address, text string) net.Conn {
	conn := must(net.Dial(network, address))(c)
	f.cleanup(func() { conn.Close() })
	c.Assert(conn.SetDeadline(time.Now().Add(patience)), IsNil)
	// The write may fail, as the daemon can refuse a request before it has read all of it.
	_, _ = io.WriteString(conn, text)
	return conn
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

// serveHTTPS returns a server's URL, and the PEM certificate that a client must trust to reach it.
func (f *fixture) serveHTTPS(handler http.Handler) (url, authority string) {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.EnableHTTP2 = true
	server.StartTLS()
	f.cleanup(server.Close)
	return server.URL, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

// strangerUID and guestUID are users that are neither root nor the daemon's own user.
const strangerUID, guestUID = 54321, 54322

// noticeOf returns the body of a request that adds a custom notice. The data is empty, or JSON members
// that each end in a comma.
func noticeOf(key int, data string) string {
	return fmt.Sprintf(`{"action":"add","type":"custom","key":"a.b/n%d","data":{%s"-":""}}`, key, data)
}
