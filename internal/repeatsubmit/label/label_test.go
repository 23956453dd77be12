package label

import (
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
)

func TestALabelComesBackAsItWasStored(t *testing.T) {
	started := time.Date(2027, 1, 4, 12, 0, 0, 5e6, time.UTC)
	for _, l := range []Label{
		{Method: "POST", Path: "/pay", Started: started},
		{Method: "PUT", Started: started, Key: TagOf("shop.test", "k"), DryRun: true, Twin: checker.ID{31: 1}, IsAlias: true},
	} {
		if got := Decode(l.Encode()); got != l {
			t.Errorf("got %+v, want %+v", got, l)
		}
	}
	for _, unreadable := range []string{"", "\x01short", "\x02" + strings.Repeat("x", 60)} {
		if got := Decode(unreadable); got != (Label{}) {
			t.Errorf("%q gave %+v", unreadable, got)
		}
	}
}

func TestALabelIsBounded(t *testing.T) {
	l := Label{Method: strings.Repeat("M", 99), Path: PathOf(strings.Repeat("/word", 9999), ""), Twin: checker.ID{1}}
	stored := l.Encode()
	if path := Decode(stored).Path; len(stored) > checker.MaxLabel || len(path) != maxPath || !strings.HasSuffix(path, "...") {
		t.Errorf("the label has %d bytes, and the path %s", len(stored), path)
	}
}

func TestALongPathIsCutBetweenSegments(t *testing.T) {
	if got := PathOf("/a/key/"+strings.Repeat("x", 5000)+"/b", "key"); got != "/a/*/..." {
		t.Errorf("got %.200s", got)
	}
}
