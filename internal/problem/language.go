package problem

import (
	"cmp"
	"embed"
	"encoding/json"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"golang.org/x/text/feature/plural"
	"golang.org/x/text/language"
)

// Each file holds the pages' words in one language, and is named after its BCP 47 tag.
//
//go:embed languages/*.json
var languageFiles embed.FS

var translations = mustLoad(languageFiles)

// maxAcceptLanguage is how much of that header is read.
const maxAcceptLanguage = 256

// translation is one such file.
type translation struct {
	Tag language.Tag `json:"-"`
	// TryAgain has {wait} in the place of a time, which is one of Units.
	TryAgain  string `json:"try_again"`
	Back      string `json:"back"`
	Reference string `json:"reference"`
	// Units has the plural forms of second, minute, hour and day, with {n} in the place of the number.
	Units map[string]map[string]string `json:"units"`
	// Reasons are listed by their codes. The English ones stand in reasons.go.
	Reasons map[string]struct{ Title, Detail string } `json:"reasons"`
}

// catalog is all translations. The first is English, for clients that ask for none of them.
type catalog struct {
	all     []*translation
	matcher language.Matcher
}

// mustLoad panics for a file that it cannot read, since the files are part of the program.
func mustLoad(files fs.FS) catalog {
	names, _ := fs.Glob(files, "languages/*.json") // the pattern is valid
	var all []*translation
	for _, name := range names {
		t := &translation{Tag: language.MustParse(strings.TrimSuffix(path.Base(name), ".json"))}
		data, err := fs.ReadFile(files, name)
		if err := cmp.Or(err, json.Unmarshal(data, t)); err != nil {
			panic(name + ": " + err.Error())
		}
		if t.Tag == language.English {
			all = append([]*translation{t}, all...)
		} else {
			all = append(all, t)
		}
	}
	var tags []language.Tag
	for _, t := range all {
		tags = append(tags, t.Tag)
	}
	return catalog{all: all, matcher: language.NewMatcher(tags)}
}

// choose returns the translation that suits an Accept-Language header best.
func (c catalog) choose(acceptLanguage string) *translation {
	if len(acceptLanguage) > maxAcceptLanguage {
		acceptLanguage = acceptLanguage[:max(0, strings.LastIndexByte(acceptLanguage[:maxAcceptLanguage], ','))]
	}
	wanted, _, _ := language.ParseAcceptLanguage(acceptLanguage) // a header that cannot be read asks for nothing
	_, index, confidence := c.matcher.Match(wanted...)
	if confidence == language.No {
		index = 0
	}
	return c.all[index]
}

// pluralForms are the names that Unicode's CLDR gives them. Every language has "other".
var pluralForms = map[plural.Form]string{
	plural.Zero: "zero", plural.One: "one", plural.Two: "two", plural.Few: "few", plural.Many: "many",
}

// sayWait tells a person when to try again. It rounds up, to the largest unit of which there are more than two.
func (t *translation) sayWait(seconds int64) string {
	const minute, hour, day = 60, 3600, 24 * 3600
	unit, size := "second", int64(1)
	switch {
	case seconds > 2*day:
		unit, size = "day", day
	case seconds > 2*hour:
		unit, size = "hour", hour
	case seconds > 2*minute:
		unit, size = "minute", minute
	}
	n := int((seconds + size - 1) / size)
	form := pluralForms[plural.Cardinal.MatchPlural(t.Tag, n, 0, 0, 0, 0)]
	wait := strings.ReplaceAll(cmp.Or(t.Units[unit][form], t.Units[unit]["other"]), "{n}", strconv.Itoa(n))
	return strings.ReplaceAll(t.TryAgain, "{wait}", wait)
}
