package template

import "testing"

type values map[string]string

func (v values) Placeholder(name string) string { return v[name] }

func resolveWith(t *testing.T, text, a, b string) string {
	parsed, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed.Resolve(values{"a": a, "b": b, "env.SECRET": "leaked"})
}

func TestResolve(t *testing.T) {
	for _, c := range [][4]string{
		{"{a}", "{env.SECRET}", "", "{env.SECRET}"},
		{"t-{a}:{b}", "acme", "ann", "t-acme:ann"},
		{"{a}:{b}", "acme", "", ""},
		{"{missing}", "", "", ""},
		{"all", "", "", "all"},
	} {
		if got := resolveWith(t, c[0], c[1], c[2]); got != c[3] {
			t.Errorf("%q resolves to %q", c, got)
		}
	}
}

func FuzzTemplateKeepsValuesApart(f *testing.F) {
	f.Add("a:b", "c", "a", "b:c")
	f.Add(`a\`, ":b", "a:", "b")
	f.Add("a b", "c", "a", "b c")
	f.Fuzz(func(t *testing.T, a, b, c, d string) {
		for _, text := range []string{"{a}:{b}", "{a}{b}", `{a}\{b}`} {
			first, second := resolveWith(t, text, a, b), resolveWith(t, text, c, d)
			if first != "" && first == second && (a != c || b != d) {
				t.Errorf("%s gives %q for %q and for %q", text, first, []string{a, b}, []string{c, d})
			}
		}
	})
}
