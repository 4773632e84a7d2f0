package tests

import (
	"debug/buildinfo"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"
	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/client"
)

// adoptSuite uses the project from outside: in a bare image, and as a library.
type adoptSuite struct{ fixture }

var _ = suite(&adoptSuite{})

// imageUser is the uid that the Dockerfile runs as. It has no entry in /etc/passwd.
const imageUser = 584792

// inEmptyRoot makes $WORK the root of a container like the Dockerfile's: the two
// programs and $PEBBLE, with no shell, /etc, /tmp, /dev or /proc. The daemon
// enters it as PID 1, and not as root.
func (s *adoptSuite) inEmptyRoot(c *C, layer string) *daemon {
	needRoot(c)
	d := s.newDaemon(c, layer).asPID1()
	// The empty root has no C library, so it needs a static binary even when the tests run under -race.
	c.Assert(goBuild(d.path("usr/bin/pebble"), "../cmd/pebble", false), IsNil)
	c.Assert(os.Link(webhookBinary, d.path("usr/bin/admission-webhook")), IsNil)
	c.Assert(os.MkdirAll(filepath.Dir(d.path(client.DefaultDir)), 0o755), IsNil)
	c.Assert(os.Rename(d.dir, d.path(client.DefaultDir)), IsNil)
	c.Assert(os.Chmod(d.path(client.DefaultDir), 0o777|os.ModeSticky), IsNil)
	// The harness's clients are outside the new root, and reach the socket through this link.
	c.Assert(os.Symlink(d.path(client.DefaultDir), d.dir), IsNil)
	c.Assert(os.Chmod(d.work, 0o755), IsNil)
	d.prepare = func(cmd *exec.Cmd) {
		cmd.Path = "/usr/bin/pebble"
		cmd.Args[1] = "enter"
		cmd.Dir = "/"
		cmd.Env = []string{"PATH=/usr/bin"}
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Chroot:     d.work,
			Cloneflags: syscall.CLONE_NEWPID,
			Credential: &syscall.Credential{Uid: imageUser, Gid: imageUser},
		}
	}
	return d
}

func (s *adoptSuite) TestSupervisesFromAnEmptyRoot(c *C) {
	d := s.inEmptyRoot(c, fmt.Sprintf(`
		services:
		  web:
		    override: replace
		    command: "admission-webhook ${ports.web}"
		    startup: enabled
		    ports: {web: %d}
		    ready: {port: web}
		    backoff-delay: 10ms
		checks:
		  up: {override: replace, period: 1h, timeout: 1m, http: {url: "http://localhost:${ports.web}/healthz"}}
		  self: {override: replace, period: 1h, timeout: 1m, exec: {command: pebble services}}`, freePort(c)))
	d.start().settle()
	status := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", d.cmd.Process.Pid)))(c))
	c.Check(status, Matches, `(?s).*\nUid:\s+584792\s.*\nNSpid:[\t\d]*\t1\n.*`)
	c.Check(d.refresh("up").Error, Equals, "")
	c.Check(d.refresh("self").Error, Equals, "")
	c.Check(d.cli("exec", "pebble", "status"), Equals, "ok\n")
	c.Check(d.cli("ports"), Matches, `(?s).*web +web .*`)

	d.kill("web")
	d.until("it is back", func() bool { return d.restarts("web") == 1 && d.refresh("up").Error == "" })
	d.add("moved", fmt.Sprintf("services: {web: {override: merge, ports: {web: %d}}}", freePort(c)))
	d.replan()
	c.Check(d.refresh("up").Error, Equals, "")
	d.cli("push", d.write("note", "text"), client.DefaultDir+"/note")
	c.Check(d.cli("ls", "-l", client.DefaultDir+"/note"), Contains, "note")
	c.Check(d.cli("warnings"), Not(Contains), "warning:")
	c.Check(d.stop(), Equals, 0)
	c.Check(d.start().settle().cli("history"), Contains, "SIGKILL")
}

// mountConfigMap writes a version of a ConfigMap into dir as the kubelet does. Each file is a link
// through "..data", which is itself a link that is swapped to the new version's directory.
func mountConfigMap(d *daemon, dir, version string, files map[string]string) {
	for name, text := range files {
		d.write(filepath.Join(dir, ".."+version, name), text)
		// This fails harmlessly if an earlier version has already made the link.
		_ = os.Symlink("..data/"+name, d.path(filepath.Join(dir, name)))
	}
	d.c.Assert(os.Symlink(".."+version, d.path(dir+"/..data_tmp")), IsNil)
	d.c.Assert(os.Rename(d.path(dir+"/..data_tmp"), d.path(dir+"/..data")), IsNil)
}

// manifest holds the fields of a Kubernetes object that this test reads.
type manifest struct {
	Data map[string]string
	Spec struct {
		Template struct {
			Spec struct {
				Containers []struct {
					Args      []string
					Liveness  httpProbe `yaml:"livenessProbe"`
					Readiness httpProbe `yaml:"readinessProbe"`
				}
			}
		}
	}
}

type httpProbe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

func (p httpProbe) status(c *C) int {
	reply := must(http.Get("http://127.0.0.1:" + p.Get.Port + p.Get.Path))(c)
	reply.Body.Close()
	return reply.StatusCode
}

func (s *adoptSuite) TestTheKubernetesExample(c *C) {
	health := fmt.Sprint(freePort(c))
	text := strings.NewReplacer(":38813", "127.0.0.1:"+health, "38813", health, "4443", fmt.Sprint(freePort(c))).
		Replace(string(must(os.ReadFile("../examples/kubernetes/webhook.yaml"))(c)))
	var layers, config, deployment manifest
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for _, object := range []*manifest{&layers, &config, &deployment} {
		c.Assert(decoder.Decode(object), IsNil)
	}
	container := deployment.Spec.Template.Spec.Containers[0]
	d := s.inEmptyRoot(c, "")
	c.Assert(os.RemoveAll(d.path("pebble/layers")), IsNil)
	mountConfigMap(d, "pebble/layers", "2026_01_01", layers.Data)
	mountConfigMap(d, "etc/webhook/config", "2026_01_01", config.Data)
	certificate, key := d.makeCertificate()
	mountConfigMap(d, "etc/webhook/tls", "2026_01_01", map[string]string{"tls.crt": certificate, "tls.key": key})
	c.Assert(os.MkdirAll(d.path("run/webhook"), 0o755), IsNil)
	c.Assert(os.Chmod(d.path("run/webhook"), 0o777), IsNil)

	d.start(container.Args...)
	c.Check(container.Liveness.status(c), Equals, http.StatusOK)
	d.until("the pod is ready", func() bool { return container.Readiness.status(c) == http.StatusOK })
	d.settle()
	mountConfigMap(d, "etc/webhook/config", "2026_01_02", map[string]string{"forbidden.json": "[]"})
	d.until("the new process has taken over", func() bool {
		c.Assert(container.Readiness.status(c), Equals, http.StatusOK)
		return strings.Contains(d.log(), `"webhook" stopping: config changed (files./run/webhook/forbidden.json)`)
	})
	d.untilStatus(client.StateOK)
	c.Check(container.Liveness.status(c), Equals, http.StatusOK)
	c.Check(d.stop(), Equals, 0)
	c.Check(d.log(), Not(Matches), "(?is).*(skipping|warning:).*", Commentf("the kubelet's own entries are no layers"))
}

// makeCertificate returns a certificate for 127.0.0.1 and its key. They are also in $WORK/certificate and $WORK/key.
func (d *daemon) makeCertificate() (certificate, key string) {
	needPrograms(d.c, "openssl")
	output, err := exec.Command("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
		"-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1",
		"-keyout", d.path("key"), "-out", d.path("certificate")).CombinedOutput()
	d.c.Assert(err, IsNil, Commentf("%s", output))
	return d.read("certificate"), d.read("key")
}

func (s *adoptSuite) TestAnotherModuleDrivesItThroughTheClient(c *C) {
	const module = "github.com/pebble/pebble"
	d := s.run(c, "")
	d.write("driver/main.go", string(must(os.ReadFile("testdata/driver/main.go"))(c)))
	d.write("driver/go.sum", string(must(os.ReadFile("../go.sum"))(c)))
	const goMod = "module example.com/driver\ngo 1.26.0\nrequire %s v0.0.0\nreplace %[1]s => %q\n"
	d.write("driver/go.mod", fmt.Sprintf(goMod, module, must(filepath.Abs(".."))(c)))
	build := exec.Command("go", "build", "-mod=mod", "-buildvcs=false", "-o", "driver", ".")
	build.Dir = d.path("driver")
	build.Env = append(os.Environ(), "GOPROXY=off", "GOWORK=off", "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	c.Assert(err, IsNil, Commentf("%s", output))

	var linked []string
	for _, dependency := range must(buildinfo.ReadFile(d.path("driver/driver")))(c).Deps {
		linked = append(linked, dependency.Path)
	}
	c.Check(linked, DeepEquals, []string{"github.com/gorilla/websocket", module}, Commentf("only exec needs a library"))
	c.Check(d.read("driver/driver"), Not(Contains), module+"/internals")

	driver := exec.Command(d.path("driver/driver"))
	driver.Env = d.env
	c.Check(string(must(driver.Output())(c)), Equals, "active ok\nhello\n")
}
