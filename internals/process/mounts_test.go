package process

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
	"gopkg.in/check.v1"
)

// mountsSuite has no reaper, so its tests can use os/exec.
type mountsSuite struct{}

var _ = check.Suite(&mountsSuite{})

// inOwnMounts is set for the copy of the test that has a mount namespace to itself.
const inOwnMounts = "TEST_HAS_OWN_MOUNTS"

func (*mountsSuite) TestARemoteMountIsSeenAsSoonAsItIsMadeOrTakenAway(c *check.C) {
	if os.Getenv(inOwnMounts) == "" {
		if exec.Command("unshare", "--mount", "true").Run() != nil || !allMountsAreLocal() {
			c.Skip("it needs a mount namespace with no remote file system")
		}
		again := exec.Command("unshare", "--mount", os.Args[0], "-check.v", "-check.f", "mountsSuite")
		again.Env = append(os.Environ(), inOwnMounts+"=1")
		output, err := again.CombinedOutput()
		c.Assert(err, check.IsNil, check.Commentf("%s", output))
		if strings.Contains(string(output), "SKIP") {
			c.Skip("it needs to mount FUSE")
		}
		return
	}
	watch := newMountWatch()
	defer watch.close()
	c.Check(watch.mayHaveRemote(), check.Equals, false)

	dir := c.MkDir()
	// If the device cannot be opened, the mount fails too.
	fuse, _ := unix.Open("/dev/fuse", unix.O_RDWR, 0)
	defer unix.Close(fuse)
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fuse)
	if unix.Mount("remote", dir, "fuse.sshfs", 0, options) != nil {
		c.Skip("it needs to mount FUSE")
	}
	c.Check(watch.mayHaveRemote(), check.Equals, true)
	c.Check(watch.mayHaveRemote(), check.Equals, true)
	c.Assert(unix.Unmount(dir, unix.MNT_DETACH), check.IsNil)
	c.Check(watch.mayHaveRemote(), check.Equals, false)
}
