package tests

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// apiServerSuite has a real kube-apiserver call the webhook of examples/kubernetes. There is no node: the test does the
// kubelet's part, and runs the daemon on this host. "make test-apiserver" runs it alone.
type apiServerSuite struct{ fixture }

var _ = suite(&apiServerSuite{})

// cluster is an API server on loopback, and the daemon that stands for the example's pod.
type cluster struct {
	*daemon
	url string
	web *http.Client
}

func (s *apiServerSuite) startCluster(c *C) *cluster {
	needPrograms(c, "kube-apiserver", "kubectl", "etcd")
	k := &cluster{daemon: s.newDaemon(c, "")}
	certificate, _ := k.makeCertificate()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(certificate))
	k.web = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}, Timeout: patience}
	s.cleanup(k.web.CloseIdleConnections)

	port, etcd := freePort(c), fmt.Sprint("http://127.0.0.1:", freePort(c))
	k.url = fmt.Sprint("https://127.0.0.1:", port)
	k.write("tokens", "secret,admin,admin,system:masters\n")
	k.env = append(k.env, "KUBECONFIG="+k.write("kubeconfig", k.expand(`
		clusters: [{name: test, cluster: {server: "`+k.url+`", certificate-authority: $WORK/certificate}}]
		users: [{name: test, user: {token: secret}}]
		contexts: [{name: test, context: {cluster: test, user: test}}]
		current-context: test`)))
	s.runInBackground(k.daemon, "etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--listen-client-urls="+etcd,
		"--advertise-client-urls="+etcd, fmt.Sprint("--listen-peer-urls=http://127.0.0.1:", freePort(c)))
	s.runInBackground(k.daemon, "kube-apiserver", "--etcd-servers="+etcd, fmt.Sprint("--secure-port=", port),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--tls-cert-file=certificate", "--tls-private-key-file=key", "--token-auth-file=tokens",
		"--service-cluster-ip-range=10.96.0.0/24", "--service-account-issuer=https://localhost",
		"--service-account-key-file=certificate", "--service-account-signing-key-file=key")
	k.until("the API server is up", func() bool { return k.admit("first") == nil })
	return k
}

// runInBackground runs a program in $WORK until the test ends. Its output goes to $WORK/NAME.log.
func (f *fixture) runInBackground(d *daemon, name string, args ...string) {
	log := must(os.Create(d.path(name + ".log")))(d.c)
	defer log.Close()
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = d.work, d.env, log, log
	d.c.Assert(cmd.Start(), IsNil)
	f.cleanup(func() {
		// The program may have ended already, and otherwise ends with an error now.
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

// output runs a program with the cluster's kubeconfig, and returns its stdout.
func (k *cluster) output(name string, args ...string) string {
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Env, cmd.Stderr = k.env, &stderr
	stdout, err := cmd.Output()
	k.c.Assert(err, IsNil, Commentf("%s", &stderr))
	return string(stdout)
}

func (k *cluster) kubectl(args ...string) string {
	return k.output("kubectl", append([]string{"--namespace=webhook-example"}, args...)...)
}

// admit returns the API server's refusal of a ConfigMap with a name, or nil if it would create that.
func (k *cluster) admit(name string) error {
	body := strings.NewReader(fmt.Sprintf(`{"metadata": {"name": %q}}`, name))
	request, err := http.NewRequest(http.MethodPost, k.url+"/api/v1/namespaces/default/configmaps?dryRun=All", body)
	if err != nil {
		return err
	}
	request.Header = http.Header{"Authorization": {"Bearer secret"}, "Content-Type": {"application/json"}}
	reply, err := k.web.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusCreated {
		return fmt.Errorf("%s", text)
	}
	return err
}

// forbids reports whether the webhook itself refuses a name.
func (k *cluster) forbids(name string) bool {
	err := k.admit(name)
	return err != nil && strings.Contains(err.Error(), "denied the request")
}

// runPod mounts the example's volumes in $WORK, starts the daemon, and points the example's Service at it.
func (k *cluster) runPod() {
	port := fmt.Sprint(freePort(k.c))
	data := func(object, key string) string {
		return k.kubectl("get", object, fmt.Sprintf("--template={{index .data %q}}", key))
	}
	moved := strings.NewReplacer("/run/webhook", k.work, "/etc/webhook", k.path("volumes"),
		"{https: 4443}", `{https: "127.0.0.1:`+port+`"}`, "admission-webhook", webhookBinary)
	k.write("pebble/layers/001-base.yaml", moved.Replace(data("configmap/webhook-layers", "001-webhook.yaml")))
	k.mountConfig("0", data("configmap/webhook-config", "forbidden.json"))
	secret := make(map[string]string)
	for _, name := range []string{"tls.crt", "tls.key"} {
		secret[name] = string(must(base64.StdEncoding.DecodeString(data("secret/webhook-tls", name)))(k.c))
	}
	mountConfigMap(k.daemon, "volumes/tls", "0", secret)
	k.start().settle()

	// The API server speaks HTTP/1.1 to a Service, as in a real cluster. To a URL on loopback it would speak HTTP/2.
	k.kubectl("delete", "service", "webhook")
	k.kubectl("create", "service", "externalname", "webhook", "--external-name=localhost")
	k.kubectl("patch", "validatingwebhookconfiguration", "webhook-example", "--type=json",
		`--patch=[{"op": "replace", "path": "/webhooks/0/clientConfig/service/port", "value": `+port+`}]`)
	k.kubectl("label", "namespace", "default", "webhook-example=checked")
	k.until("the webhook is asked", func() bool { return k.forbids("forbidden") })
}

func (k *cluster) mountConfig(version, forbidden string) {
	mountConfigMap(k.daemon, "volumes/config", version, map[string]string{"forbidden.json": forbidden})
}

func (s *apiServerSuite) TestNoAdmissionIsRefusedThroughGoodChangesAndABadOne(c *C) {
	k := s.startCluster(c)
	// The script fails if the API server warns that the pod does not meet the level "restricted".
	k.output("../examples/kubernetes/install.sh")
	k.runPod()

	ctx, stop := context.WithCancel(k.ctx)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	var admitted atomic.Int64
	for range 4 {
		clients.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(loadPause) {
				c.Check(k.admit("allowed"), IsNil)
				admitted.Add(1)
			}
		})
	}

	const goodChanges = 10
	for i := 1; i <= goodChanges; i++ {
		name := fmt.Sprint("forbidden-", i)
		k.mountConfig(name, `["`+name+`"]`)
		k.until("the old process has gone", func() bool { return strings.Count(k.log(), `"webhook" stopped.`) == i })
		c.Check(k.forbids(name), Equals, true)
	}
	k.mountConfig("bad", "not JSON")
	k.untilStatus(client.StateDegraded)
	c.Check(k.statusText(), Matches, "(?s).*rolled back.*cannot read the forbidden names.*")
	c.Check(k.forbids(fmt.Sprint("forbidden-", goodChanges)), Equals, true)
	measured("kube-apiserver: %d admissions through %d good changes and a bad one", admitted.Load(), goodChanges)
}
