package launchers

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"
)

// object has the fields of a Secret, a Service and a Job on which the ranks depend.
type object struct {
	Kind       string
	Metadata   struct{ Name string }
	StringData map[string]string `yaml:"stringData"`
	Spec       struct {
		ClusterIP                string `yaml:"clusterIP"`
		Selector                 map[string]string
		CompletionMode           string `yaml:"completionMode"`
		Completions, Parallelism int
		Template                 struct{ Spec pod }
	}
}

type pod struct {
	Subdomain  string
	Containers []struct {
		Env []struct {
			Name, Value string
			ValueFrom   struct {
				Secret struct{ Name, Key string } `yaml:"secretKeyRef"`
			} `yaml:"valueFrom"`
		}
	}
}

// podEnvironment returns the manifest's number of pods and the variables that they
// share, with the Secret's key filled in and pod 0's name resolved to loopback.
func podEnvironment(t *testing.T, key string) (pods int, env []string) {
	text, err := os.ReadFile("../../deploy/kubernetes.yaml")
	require.NoError(t, err)
	decoder := yaml.NewDecoder(bytes.NewReader(bytes.ReplaceAll(text, []byte(`key: ""`), fmt.Appendf(nil, "key: %q", key))))
	var secret, service, job object
	for _, o := range []*object{&secret, &service, &job} {
		require.NoError(t, decoder.Decode(o))
	}
	require.Equal(t, "Indexed", job.Spec.CompletionMode)
	require.Equal(t, job.Spec.Completions, job.Spec.Parallelism)
	require.Equal(t, "None", service.Spec.ClusterIP)
	require.Equal(t, map[string]string{"job-name": job.Metadata.Name}, service.Spec.Selector)
	require.Equal(t, service.Metadata.Name, job.Spec.Template.Spec.Subdomain)

	secrets := map[string]map[string]string{secret.Metadata.Name: secret.StringData}
	for _, v := range job.Spec.Template.Spec.Containers[0].Env {
		value := cmp.Or(v.Value, secrets[v.ValueFrom.Secret.Name][v.ValueFrom.Secret.Key])
		if host, _, err := net.SplitHostPort(value); err == nil {
			require.Equal(t, job.Metadata.Name+"-0."+service.Metadata.Name, host)
			value = fmt.Sprint("127.0.0.1:", reservePort(t))
		}
		env = append(env, v.Name+"="+value)
	}
	return job.Spec.Completions, env
}

func startPod(t *testing.T, index int, env ...string) command {
	return command{[]string{ring(t)}, env}.setting("JOB_COMPLETION_INDEX=" + strconv.Itoa(index))
}

func TestKubernetesManifest(t *testing.T) {
	pods, env := podEnvironment(t, "0123456789abcdef")
	outcomes := make([]outcome, pods)
	var running sync.WaitGroup
	for index := pods - 1; index >= 0; index-- {
		pod := startPod(t, index, env...)
		running.Go(func() { outcomes[index] = pod.run(t) })
	}
	running.Wait()
	for index, want := range greetings(pods) {
		assert.Equal(t, []string{want}, outcomes[index].lines(t))
	}
}

func TestPodThatCannotJoinSaysWhy(t *testing.T) {
	_, env := podEnvironment(t, "")
	assert.Contains(t, startPod(t, 1, env...).run(t).failure(t), "needs IBEX_JOB_KEY")
	assert.Contains(t, startPod(t, 1).run(t).failure(t), "set IBEX_SIZE to the Job's completions")

	_, env = podEnvironment(t, "0123456789abcdef")
	assert.Contains(t, startPod(t, 0, env...).setting("IBEX_START_TIMEOUT=100ms").run(t).failure(t), "ranks 1-3 have not arrived")
}
