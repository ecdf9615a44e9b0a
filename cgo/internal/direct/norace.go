//go:build !race && amd64

package direct

func raceEnter() {}
func raceLeave() {}
