package problem

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

func TestThePageSpeaksTheClientsLanguage(t *testing.T) {
	english, chinese := "You can try again in 30 days.", "请在 30 天后重试。"
	for accept, want := range map[string]string{
		"": english, "zh": chinese, "zh-CN,zh;q=0.9,en;q=0.8": chinese, "zh-TW": chinese, "en-US,zh;q=0.5": english,
		"de": english, "de,zh;q=0.5": chinese, "en;q=0.1,zh": chinese, "zh;q=0": english, "*": english, "<;;=": english,
		strings.Repeat("zh,", 5000): chinese, strings.Repeat("z", 5000): english,
	} {
		w := write(t, &Problem{Reason: Limited, Wait: 720 * time.Hour}, "Accept: text/html", "Accept-Language: "+accept)
		page, tag := w.Body.String(), map[string]string{english: "en", chinese: "zh"}[want]
		isMarked := strings.Contains(page, `lang="`+tag+`"`) && w.Header().Get("Content-Language") == tag
		if !strings.Contains(page, want) || !isMarked || strings.Contains(page, Limited.Title) != (want == english) {
			t.Errorf("%.40q gets %s", accept, page)
		}
	}
}

func TestAWaitIsRoundedUp(t *testing.T) {
	for seconds, want := range map[int64]string{
		1: "1 second", 120: "120 seconds", 121: "3 minutes", 7200: "120 minutes", 7201: "3 hours",
		48 * 3600: "48 hours", 48*3600 + 1: "3 days", 720*3600 - 1: "30 days",
	} {
		if got := translations.choose("").sayWait(seconds); got != "You can try again in "+want+"." {
			t.Errorf("%d s: %s", seconds, got)
		}
	}
}

func TestAnotherLanguageIsOneFile(t *testing.T) {
	english, err := fs.ReadFile(languageFiles, "languages/en.json")
	if err != nil {
		t.Fatal(err)
	}
	czech := `{"try_again": "za {wait}", "units": {"day": {"one": "{n} den", "few": "{n} dny", "other": "{n} dní"}}}`
	c := mustLoad(fstest.MapFS{"languages/cs.json": {Data: []byte(czech)}, "languages/en.json": {Data: english}})
	got := c.choose("cs-CZ").sayWait(3*86400) + ", " + c.choose("cs").sayWait(5*86400) + ", " + c.choose("fr").Tag.String()
	if got != "za 3 dny, za 5 dní, en" {
		t.Error(got)
	}
}

func TestEachTranslationIsWhole(t *testing.T) {
	source, err := os.ReadFile("reasons.go")
	codes := regexp.MustCompile(`Code: +"(\w+)"`).FindAllStringSubmatch(string(source), -1)
	if len(codes) == 0 {
		t.Fatal("found no reasons: ", err)
	}
	for _, words := range translations.all[1:] {
		for _, code := range codes {
			if reason := words.Reasons[code[1]]; reason.Title == "" || reason.Detail == "" {
				t.Errorf("%s lacks the reason %s", words.Tag, code[1])
			}
		}
		for unit := range translations.all[0].Units {
			if words.Units[unit]["other"] == "" {
				t.Errorf("%s lacks the unit %s", words.Tag, unit)
			}
		}
		if !strings.Contains(words.TryAgain, "{wait}") || words.Back == "" || words.Reference == "" {
			t.Errorf("%s lacks a sentence", words.Tag)
		}
	}
}
