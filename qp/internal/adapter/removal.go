package adapter

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/verbs"
)

var errRemoved = errors.New("the device is being removed")

// WaitAsyncEvent adds the event that a software device never raises. Deleting an
// rxe link tells its users nothing, and blocks until all have closed it.
func (d device) WaitAsyncEvent(ctx context.Context) (verbs.AsyncEvent, error) {
	if !d.Attr().Software {
		return d.Device.WaitAsyncEvent(ctx)
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watcher.Go(func() {
		// Where a sandbox forbids watching, the device still works.
		if awaitRemoval(ctx, d.Attr().Name) == nil {
			cancel(errRemoved)
		}
	})
	event, err := d.Device.WaitAsyncEvent(ctx)
	if errors.Is(context.Cause(ctx), errRemoved) {
		return verbs.AsyncEvent{Type: verbs.EventDeviceFatal}, nil
	}
	return event, err
}

// awaitRemoval returns nil once the device is no longer listed. Before it waits
// for the users, the kernel unlists the device and announces the removal of its
// uverbs node. An announcement is only a cue to look, so it need not be trusted.
func awaitRemoval(ctx context.Context, name string) error {
	uevents, err := listenToUevents()
	if err != nil {
		return err
	}
	defer uevents.Close()
	defer context.AfterFunc(ctx, func() { uevents.Close() })()

	header := make([]byte, 512) // "remove@" and a sysfs path; the rest is dropped
	for look := true; !look || isListed(name); {
		n, err := uevents.Read(header)
		missedSome := errors.Is(err, unix.ENOBUFS)
		if err != nil && !missedSome {
			return err
		}
		look = missedSome || bytes.Contains(header[:n], []byte("/infiniband_verbs/"))
	}
	return nil
}

func isListed(name string) bool {
	names, err := verbs.Devices()
	return slices.Contains(names, name) || err != nil && !errors.Is(err, verbs.ErrNoDevice)
}

// listenToUevents needs no privilege. Reads sleep in Go's netpoller.
func listenToUevents() (*os.File, error) {
	const fromKernel = 1
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_KOBJECT_UEVENT)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: fromKernel}); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "uevents"), nil
}
