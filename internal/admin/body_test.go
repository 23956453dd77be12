package admin_test

import (
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/admin/admintest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

func TestAKeyComesInTheBody(t *testing.T) {
	s, user := admintest.Start(t), `"user":"`+records.Key("secret")+`"`
	for line, want := range map[string]string{
		`GET clicks/api {"key": "secret"}`:             user,
		`GET clicks/api/history {"key": "secret"}`:     user,
		`DELETE limits/api {"key": "secret"}`:          user,
		`GET limits/api?key=secret`:                    `400 {"error":"Caddy logs this URL`,
		`GET limits/api?user=a {"key": "secret"}`:      "name one user",
		`GET limits/api key=secret`:                    `{"error":"the body must be one JSON object"}`,
		`GET limits/api {"secret": 1}`:                 `{"error":"the body has an unknown member; GET limits/{zone} takes [key user]"}`,
		`GET clicks/api/history {"key": ""}`:           "not empty",
		`GET limits/api {"key": 1}`:                    "must be a string",
		`GET zones {"key": "secret"}`:                  "unknown member",
		"GET limits/api " + strings.Repeat(" ", 70000): "at most 65536 bytes",
	} {
		expect(t, s, line, want)
	}
}
