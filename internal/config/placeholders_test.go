package config

import "testing"

func TestATemplateTakesShortNames(t *testing.T) {
	parsed, err := ParseTemplate("{header.X}")
	if err != nil || parsed.Placeholders[0] != "http.request.header.X" {
		t.Errorf("got %v, %v", parsed, err)
	}
}
