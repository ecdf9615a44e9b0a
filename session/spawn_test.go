package session_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

// reportToParent is the role of a spawned child.
func reportToParent(ctx context.Context, world rank) error {
	family, err := world.session.Parent(ctx, nil)
	if err != nil {
		return err
	}
	dir, err := os.Getwd()
	report := fmt.Sprintf("%d/%d %d/%d %s %s", world.Rank(), world.Size(), family.Rank(), family.Size(),
		world.Info()[session.HintMemoryAllocKinds], dir)
	return errors.Join(err, family.Send(ctx, []byte(report), 0, 0), family.Disconnect(ctx), world.session.Finalize(ctx))
}

func TestSpawn(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		s, ctx, dir := alone(t, session.Options{Link: link}), testContext(t), t.TempDir()
		assert.Nil(t, must(s.Parent(ctx, nil))(t))
		hints := session.Info{session.HintNoAnyTag: "true", session.HintMemoryAllocKinds: "system"}
		info := defaultsWith(hints)
		info[session.SpawnDir], info[session.SpawnEnv] = dir, "GORACE=atexit_sleep_ms=0\nIBEX_TEST_ROLE=report\n"
		family, children, err := s.Spawn(ctx, 2, []string{must(os.Executable())(t)}, info)
		require.NoError(t, err)
		assert.Equal(t, defaultsWith(hints), family.Info())
		require.ErrorIs(t, errorOf(family.Irecv(nil, 1, session.AnyTag)), session.ErrAssertion)

		buf := make([]byte, 1000)
		for child := range 2 {
			report := string(buf[:must(family.Recv(ctx, buf, child+1, 0))(t).Bytes])
			assert.Equal(t, fmt.Sprintf("%d/2 %d/3 system %s", child, child+1, dir), report)
		}
		assert.Equal(t, link, must(family.Route(ctx, 1))(t).Link)
		require.NoError(t, family.Disconnect(ctx))
		require.NoError(t, children.Wait(ctx))
		require.NoError(t, s.Finalize(ctx))
	})
}

func TestSpawnThatFails(t *testing.T) {
	s := alone(t, session.Options{})
	for want, command := range map[string][]string{
		"not found":              {"no-such-program-for-ibex"},
		"status 1":               {"false"},
		"without calling Parent": {"true"},
		"needs a command":        nil,
	} {
		_, _, err := s.Spawn(testContext(t), 2, command, nil)
		assert.ErrorContains(t, err, want)
	}
	_, _, err := s.Spawn(soon(t), 1, []string{"sleep", "600"}, nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, s.Finalize(testContext(t)))
}

func TestSpawnKeysInAnyCase(t *testing.T) {
	s, dir := alone(t, session.Options{}), t.TempDir()
	_, _, err := s.Spawn(testContext(t), 1, []string{"sh", "-c", `test "$(pwd -P)" = "$(cd "$WANTED" && pwd -P)" && test -n "$WANTED"`},
		session.Info{"WDIR": dir, "Env": "WANTED=" + dir})
	require.ErrorContains(t, err, "without calling Parent")
}
