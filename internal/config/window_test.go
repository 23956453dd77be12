package config

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Go reads the machine's zone files first, and a test cannot take those away.
func TestTheZonesAreBuiltIn(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", ".").Output()
	if !slices.Contains(strings.Fields(string(packages)), "time/tzdata") {
		t.Errorf("time/tzdata is not linked: %v", err)
	}
}
