package servstate

import (
	"context"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/pathguard"
)

func Test(t *testing.T) { check.TestingT(t) }

type socketsSuite struct{}

var _ = check.Suite(&socketsSuite{})

func (*socketsSuite) TestLookingForAListenerGivesUpOnAHungPath(c *check.C) {
	path := c.MkDir() + "/web.sock"
	listener, err := net.Listen("unix", path)
	c.Assert(err, check.IsNil)
	defer listener.Close()
	group, err := listenerGroup(context.Background(), path)
	c.Assert(err, check.IsNil)
	c.Check(group, check.Equals, unix.Getpgrp())

	// Work that never returns stands for an earlier look-up that is stuck in the file system.
	recovered := make(chan struct{})
	defer close(recovered)
	abandoned, abandon := context.WithCancel(context.Background())
	_, err = pathguard.Do(abandoned, listenerKey(path), func(visit func(string)) (int, error) {
		visit(path)
		abandon()
		<-recovered
		return 0, nil
	})
	c.Assert(err, check.Equals, context.Canceled)

	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	_, err = listenerGroup(ctx, path)
	c.Check(err, check.DeepEquals, &pathguard.HungError{Path: path})
}
