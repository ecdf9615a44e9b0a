// Package covered is what the test of -coverprofile measures.
package covered

import "os"

func driver(device string) (string, error) {
	text, err := os.ReadFile("/sys/class/infiniband/" + device + "/node_desc")
	return string(text), err
}
