package repeatsubmit

import (
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/field"
	"github.com/caddyrequestguard/caddy-requestguard/internal/fingerprint"
)

func TestAUserFromAField(t *testing.T) {
	config := defaults()
	config.UserField = &field.Field{Place: fingerprint.InJSON, Name: "account"}
	story(t, config, func(r *rig) {
		pay := func(body, token string) response {
			return r.do("POST /pay", body, asJSON, "Idempotency-Key: 1", "Authorization: "+token)
		}
		pay(`{"account":"ann"}`, "first").is("201")
		pay(`{"account":"\u0061nn"}`, "second").is("201 replayed")
		pay(`{"account":"Ann"}`, "first").is("201")
		pay(`{"account":"ann","account":"bob"}`, "first").is("201")
		pay(`{"account":"ann"`, "first").is("201")
		pay(`{"account":"ann"`, "second").is("201")
	})
}

func TestAKeyFromACookie(t *testing.T) {
	config := defaults()
	config.Rules, config.RequireKey = fingerprint.Rules{}, true
	config.Rules.FindKey(fingerprint.InCookie, "checkout")
	story(t, config, func(r *rig) {
		r.post("Cookie: checkout=1").is("201")
		r.post("Cookie: checkout=1").is("201 replayed")
		r.do("POST /orders", "item=2", "Cookie: checkout=1").is("422 key_reused")
		r.post("Cookie: checkout=2").is("201")
		r.post("Cookie: checkout=1; checkout=2").is("400 key_invalid")
		r.post("Cookie: other=1").is("400 key_missing")
	})
}
