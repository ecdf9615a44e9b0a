package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"

	"github.com/ibex-rdma/ibex/session"
)

type server struct {
	region   *session.Region
	listener *session.Listener
	password string
	batches  int

	starting sync.Mutex // so that the next caller is the client just started
}

func runServer(ctx context.Context, clients, kills, batches int) error {
	s, err := session.Init(ctx, session.Options{})
	if err != nil {
		return err
	}
	defer s.Free()
	cache := make([]byte, blocks*blockSize)
	for number := range blocks {
		fillBlock(cache[number*blockSize:], number)
	}
	srv := &server{password: rand.Text(), batches: batches}
	if srv.region, err = s.Expose(cache, session.AccessRead); err != nil {
		return err
	}
	if srv.listener, err = s.Listen(ctx, "127.0.0.1:0", srv.password); err != nil {
		return err
	}

	failures := make([]error, clients)
	var all sync.WaitGroup
	for i := range clients {
		all.Go(func() {
			for turn := 0; turn <= kills && failures[i] == nil; turn++ {
				failures[i] = srv.serve(ctx, fmt.Sprintf("client %d.%d", i, turn), turn < kills)
			}
		})
	}
	all.Wait()
	return errors.Join(errors.Join(failures...), srv.region.Close(), s.Finalize(ctx))
}

// serve sees one client from its start to its end.
func (srv *server) serve(ctx context.Context, name string, kill bool) error {
	ctx, stopClient := context.WithCancel(ctx)
	defer stopClient()
	comm, exited, err := srv.startClient(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	defer comm.Free()
	how, err := srv.awaitReads(ctx, comm)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}

	fate := "left"
	if kill {
		fate = "was killed"
		stopClient()
		err = confirmKilled(context.WithoutCancel(ctx), comm, <-exited)
	} else {
		err = errors.Join(comm.Send(ctx, nil, 1, tagLeave), comm.Disconnect(ctx), <-exited)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	fmt.Printf("%s checked %d blocks %s, and %s\n", name, srv.batches*batchSize, how, fate)
	return nil
}

// startClient starts a process that is killed when ctx ends, and accepts its call.
func (srv *server) startClient(ctx context.Context) (*session.Comm, <-chan error, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.CommandContext(ctx, program, "-dial", srv.listener.Addr().String(), "-batches", strconv.Itoa(srv.batches))
	cmd.Env, cmd.Stderr = append(os.Environ(), passwordVariable+"="+srv.password), os.Stderr
	srv.starting.Lock()
	defer srv.starting.Unlock()
	if err := cmd.Start(); err != nil {
		return nil, nil, err
	}
	alive, gone := context.WithCancel(ctx)
	exited := make(chan error, 1)
	go func() {
		defer gone()
		exited <- cmd.Wait()
	}()
	comm, err := srv.listener.Accept(alive, nil)
	return comm, exited, err
}

// awaitReads is all that a client needs of the server's program: the key.
func (srv *server) awaitReads(ctx context.Context, comm *session.Comm) (how string, err error) {
	key, _ := srv.region.Key().MarshalBinary()
	if _, err := comm.SendRecv(ctx, key, 1, tagKey, nil, 1, tagChecked); err != nil {
		return "", err
	}
	route, err := comm.Route(ctx, 1)
	if route.Link == "rc" && srv.region.OneSided() {
		return "one-sided over rc", err
	}
	return "over " + route.Link, err
}

// confirmKilled checks that the client had found no fault, and that the session saw it die.
func confirmKilled(ctx context.Context, comm *session.Comm, exit error) error {
	if status, ok := errors.AsType[*exec.ExitError](exit); !ok || status.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		return errors.Join(errors.New("it ended before it was killed"), exit)
	}
	_, err := comm.Recv(ctx, nil, 1, session.AnyTag)
	if _, lost := errors.AsType[*session.PeerError](err); !lost {
		return errors.Join(errors.New("its death went unnoticed"), err)
	}
	return nil
}
