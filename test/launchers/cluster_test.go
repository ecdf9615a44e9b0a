package launchers

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The two nodes are named by addresses of loopback, so that their names need no
// resolver and a step's node list is compressed. Job numbers differ from run to
// run, since the ports of steps follow from them.
const slurmConf = `ClusterName=ibex
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={dir}/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool-%n
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/slurmd-%n.pid
TmpFS={dir}/spool-%n
MailProg=/bin/true
FirstJobId={port}
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
NodeName=127.0.0.1 NodeHostname=127.0.0.1 Port={port1} CPUs=64
NodeName=127.0.0.2 NodeHostname=127.0.0.2 NodeAddr=127.0.0.1 Port={port2} CPUs=64
PartitionName=test Nodes=ALL Default=YES
`

// A cluster is a Slurm of two nodes that lives in a scratch folder until its test ends.
type cluster struct {
	dir string // also the jobs' home
	env []string
}

func startCluster(t testing.TB) cluster {
	munged, slurmctld, slurmd := need(t, "munged", "munge"), need(t, "slurmctld", "slurmctld"), need(t, "slurmd", "slurmd")
	dir := t.TempDir()
	c := cluster{dir, []string{"SLURM_CONF=" + dir + "/slurm.conf", "HOME=" + dir}}
	me, err := user.Current()
	require.NoError(t, err)
	host, err := os.Hostname()
	require.NoError(t, err)
	host, _, _ = strings.Cut(host, ".")
	port := func() string { return fmt.Sprint(reservePort(t)) }
	conf := strings.NewReplacer(
		"{dir}", dir, "{user}", me.Username, "{host}", host, "{port}", port(), "{port1}", port(), "{port2}", port(),
	).Replace(slurmConf)
	require.NoError(t, os.WriteFile(dir+"/slurm.conf", []byte(conf), 0o600))
	require.NoError(t, os.WriteFile(dir+"/munge.key", []byte(rand.Text()+rand.Text()), 0o600))

	// --force accepts a folder that other users cannot reach.
	c.daemon(t, munged, "--foreground", "--force", "--key-file="+dir+"/munge.key", "--socket="+dir+"/munge.socket",
		"--pid-file="+dir+"/munge.pid", "--seed-file="+dir+"/munge.seed")
	await(t, "munged to listen", func() bool {
		_, err := os.Stat(dir + "/munge.pid")
		return err == nil
	})
	c.daemon(t, slurmctld, "-D")
	c.daemon(t, slurmd, "-D", "-N", "127.0.0.1")
	c.daemon(t, slurmd, "-D", "-N", "127.0.0.2")
	sinfo := c.command(t, "sinfo", "--noheader", "--format=%D %t")
	await(t, "both nodes to be idle", func() bool { return sinfo.run(t).stdout == "2 idle\n" })
	t.Cleanup(func() { // a step that a failed test left behind would outlive the daemons
		c.command(t, "scancel", "--partition=test").run(t)
		await(t, "the jobs to end", func() bool { return c.command(t, "squeue", "--noheader").run(t).stdout == "" })
	})
	return c
}

// daemon runs a program until the test ends, and shows its log if that fails.
func (c cluster) daemon(t testing.TB, args ...string) {
	log, err := os.CreateTemp(c.dir, "log")
	require.NoError(t, err)
	defer log.Close()
	ctx, stop := context.WithCancel(context.Background())
	cmd := command{args, c.env}.prepare(ctx)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.dir, log, log
	t.Cleanup(func() {
		stop()
		_ = cmd.Wait() // reports the signal that ended it
		if t.Failed() {
			text, _ := os.ReadFile(log.Name())
			t.Logf("%s:\n%s", filepath.Base(args[0]), text)
		}
	})
	require.NoError(t, cmd.Start())
}

func (c cluster) command(t testing.TB, program string, args ...string) command {
	return command{[]string{need(t, program, "slurm-client")}, c.env}.with(args...)
}

// srun spreads the ranks over both nodes, if there are several. --quiet keeps its errors,
// but drops the notice that a job had to wait for the one before to be cleared away.
func (c cluster) srun(mpi string) launcher {
	return func(t testing.TB, ranks int) command {
		return c.command(t, "srun", "--quiet", "--mpi="+mpi, fmt.Sprint("--nodes=", min(ranks, 2)), fmt.Sprint("--ntasks=", ranks))
	}
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		require.Less(t, time.Since(start), patience, "waiting for %s", what)
	}
}
