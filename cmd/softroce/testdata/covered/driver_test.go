package covered

import (
	"os"
	"testing"
)

func TestDriver(t *testing.T) {
	if name, err := driver(os.Getenv("SOFTROCE_DEVICE")); name != "rxe\n" {
		t.Fatal(name, err)
	}
}
