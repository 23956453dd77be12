package requestguard

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddyrequestguard/caddy-requestguard/internal/caddyhost/caddytest"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// adaptSites adapts a Caddyfile on one line, whose blocks stand in square brackets.
func adaptSites(t *testing.T, sites string) []byte {
	t.Helper()
	caddytest.IsolateData(t)
	caddyfile := strings.NewReplacer("[", " {\n", "]", "\n}\n", ";", "\n").Replace(sites)
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(caddyfile), nil)
	testenv.Must(t, err)
	return config
}

// expectLoads loads each site alone and beside another, for which Caddy nests
// its routes. It must fail with an error that holds the text, or load if that is empty.
func expectLoads(t *testing.T, sites map[string]string) {
	t.Helper()
	for directives, want := range sites {
		for _, caddyfile := range []string{":80[" + directives + "]", "http://a[redir * /];http://b[" + directives + "]"} {
			err := validate(adaptSites(t, caddyfile))
			if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", caddyfile, err, want)
			}
		}
	}
}

func TestAGuardThatCannotRunFailsTheLoad(t *testing.T) {
	const redir, rewrite = "since redir for", "since the rewrite to /index.php"
	expectLoads(t, map[string]string{
		"click_limit /go/*;redir /go/* /x":                                          redir,
		"repeat_submit /Go/a;redir /go/* /x":                                        redir,
		"click_limit;redir https://example.com":                                     redir,
		"click_limit;redir /* /x html":                                              "since respond for",
		"click_limit /go/*;redir /go/* /x;basic_auth[];forward_auth x:1[uri /;]":    redir,
		"click_limit /go/*;redir /go/* /x;try_files {path} /index.php":              redir,
		"click_limit /go/*;redir /go/* /x;rewrite /old /new":                        redir,
		"@m[method POST;path /a /b];@r path /b /a*;click_limit @m;redir @r /x":      redir,
		"@m path_regexp ^/go/(.+);click_limit @m;redir @m /{re.1}":                  redir,
		"@m path_regexp ^/go/(.+);click_limit @m;redir /go/* /x":                    redir,
		"@m not path /a;click_limit @m;redir @m /x":                                 redir,
		"@m header X-A b;click_limit @m;redir @m /x":                                redir,
		"@m `{query.a} == 'b'`;click_limit @m;redir @m /x":                          redir,
		"handle /go/*[click_limit;redir * /x]":                                      redir,
		"handle_path /go/*[click_limit];redir /go/* /x":                             redir,
		"handle_path /s/*[click_limit /go/*;redir /go/* /x]":                        redir,
		"handle_path /a/*[respond 200];handle /b/*[click_limit /b/c;redir /b/c /x]": redir,
		"route[reverse_proxy x:1;repeat_submit]":                                    "since reverse_proxy for",
		"route[abort /a;click_limit /a]":                                            "since abort for path /a",
		"handle[file_server];route /a[click_limit]":                                 "since file_server",
		"handle /a/*[error 404];route /a/b[click_limit]":                            "since error",
		"rewrite * /index.php;route /order[repeat_submit]":                          rewrite,
		"rewrite /order /index.php?{query};handle /order[repeat_submit]":            rewrite,
	})
}

func TestAGuardThatSomeRequestReachesLoads(t *testing.T) {
	sites := make(map[string]string)
	for _, directives := range []string{
		"click_limit;redir /old /new",
		"click_limit /go*;redir /go/* /x",
		"@m path /a /b;click_limit @m;redir /a /x",
		"@r[path /a;method GET];repeat_submit /a;redir @r /x",
		"route /go/*[click_limit;redir * /x]",
		"click_limit /go/*[enable off];redir /go/* /x;repeat_submit /a",
		"click_limit /go/*;redir /go/* /x;rewrite /old /go/new",
		"click_limit /index.php;redir /index.php /;try_files {path} /index.php",
		"click_limit /a.php;redir /a.php /a;try_files {path}.php",
		"click_limit /a;redir /a /x;uri strip_prefix /v1",
		"route[rewrite /a /b;redir /a /x;click_limit /a]",
		"redir /a /x;handle_path /v1/*[click_limit /a]",
		"@m header X-A b;click_limit @m;redir @m /x;request_header X-A b",
		"@m method PUT;click_limit @m;redir @m /x;method PUT",
		"route[respond 103;click_limit]",
		"route[file_server[pass_thru];click_limit]",
		"route[forward_auth x:1[uri /;];click_limit]",
		"handle /a[header A b];handle[respond 200];route /a[click_limit]",
		"handle /a[respond 200];handle[click_limit;respond 200]",
		"rewrite /order /index.php;handle /index.php[repeat_submit]",
		"rewrite /a /index.php;handle /order[repeat_submit]",
		"rewrite /order /order?a;rewrite * /index.php;handle /order[repeat_submit]",
		"rewrite * /index.php;@m path *.php;handle @m[repeat_submit]",
		"rewrite * /app{path};handle /app/order[repeat_submit]",
		"try_files {path} /index.php;handle /order[repeat_submit]",
		"error 500;handle_errors[click_limit]",
	} {
		sites[directives] = ""
	}
	expectLoads(t, sites)
}

func TestNoOptionOfAZoneIsIgnored(t *testing.T) {
	const first = "@a path /a /b;click_limit @a[zone z];"
	expectLoads(t, map[string]string{
		first + "click_limit[zone z;cost 5]":                                 "the cost of the second",
		first + "click_limit[zone z;ban 1h]":                                 "the ban of the second",
		first + "click_limit[zone z;delay 1s]":                               "the delay of the second",
		first + "click_limit[zone z;max_concurrent 2]":                       "the max_concurrent of the second",
		first + "click_limit[zone z;count_on 401]":                           "the count_on of the second",
		first + "@m method POST;click_limit @m[zone z;cost 5]":               "for path /a /b and then for method POST",
		"click_limit[zone z;cost 2];handle /a[click_limit[zone z;cost 5]]":   "the cost of the second",
		"click_limit /a[zone z;cost 2];click_limit[zone z;cost 5;ban 1h]":    "the ban of the second",
		"click_limit /a[zone z;cost 2];route /a[click_limit[zone z;cost 5]]": "the cost of the second",

		first + "click_limit[zone z;cost 1]":                                                 "",
		first + "click_limit[zone y;cost 5]":                                                 "",
		first + "click_limit[zone z;cost 5;dry_run]":                                         "",
		first + "click_limit[zone z;cost 5;enable off]":                                      "",
		first + "click_limit[zone z;cost 5;user {header.X-User}]":                            "",
		first + "click_limit /c*[zone z;cost 5]":                                             "",
		first + "@m not path /a /b;click_limit @m[zone z;cost 5]":                            "",
		first + "@m path_regexp ^/c/.+;click_limit @m[zone z;cost 5]":                        "",
		"click_limit /a/*[zone z];click_limit /a/b[zone z;cost 5;ban 1h]":                    "",
		"click_limit /a/*[zone z;cost 2];click_limit /a/b[zone z;cost 0]":                    "",
		"handle /a[click_limit[zone z]];handle[click_limit[zone z;cost 5]]":                  "",
		"route /a[click_limit[zone z];respond 200];route[click_limit[zone z;ban 1h]]":        "",
		"@a method GET;@b method POST;click_limit @a[zone z];click_limit @b[zone z;cost 5]":  "",
		"@a header Op a;@b header Op b;click_limit @a[zone z];click_limit @b[zone z;cost 5]": "",
	})
}

// budgetNames returns the names of the budgets without a zone, by their directives' messages.
func budgetNames(t *testing.T, sites string) map[string][]string {
	t.Helper()
	config := new(caddy.Config)
	testenv.Must(t, json.Unmarshal([]byte(`{"logging": {"logs": {"default": {"level": "ERROR"}}}}`), config))
	testenv.Must(t, json.Unmarshal(adaptSites(t, sites), config))
	ctx, err := caddy.ProvisionContext(config)
	testenv.Must(t, err)
	rt, err := runtimeOf(ctx)
	testenv.Must(t, err)
	defer func() { testenv.Must(t, rt.app.Cleanup()) }()
	names := make(map[string][]string)
	for _, h := range rt.zones["default"].directives {
		names[h.Message] = append(names[h.Message], h.limiter.Budget())
	}
	return names
}

func TestEachDirectiveHasABudgetOfItsOwn(t *testing.T) {
	for _, store := range []string{"local", "redis"} {
		options := "[type " + store + "]"
		sites := strings.NewReplacer("LIMIT /a", "click_limit /a"+options, "LIMIT", "click_limit"+options).Replace(`
			&(x)[LIMIT];&(y)[LIMIT];(snippet)[LIMIT /a]
			http://a[LIMIT;LIMIT;import snippet;handle /b[LIMIT];handle /c[LIMIT];invoke x;invoke y;handle_errors[LIMIT]]
			http://b[import snippet;reverse_proxy x:1[handle_response[LIMIT]]]
			:8080[LIMIT];:8081[LIMIT]`)
		names := budgetNames(t, sites)[""]
		slices.Sort(names)
		if len(names) != 12 || len(slices.Compact(slices.Clone(names))) != 12 {
			t.Errorf("%s: the budgets are %q, want 12 different ones", store, names)
		}
	}
}

func TestABudgetKeepsItsName(t *testing.T) {
	const own = "@m[path /a;not method GET];click_limit @m[type redis;message own];"
	want := budgetNames(t, ":8080["+own+"]")["own"][0]
	for _, sites := range []string{
		":9090[" + own + "]",
		":8080[click_limit /b[type redis];" + own + "click_limit[type redis]]",
		":8080[rewrite * /x;" + own + "respond @m 200]",
		":8080[route[" + own + "]];http://a:8080[click_limit[type redis]];:8000[respond 200]",
	} {
		if got := budgetNames(t, sites)["own"][0]; got != want {
			t.Errorf("%s: the budget is %s, want %s", sites, got, want)
		}
	}

	twins := budgetNames(t, ":80[click_limit[message a];click_limit[message b]]")
	swapped := budgetNames(t, ":80[click_limit[message b];click_limit[message a]]")
	if twins["a"][0] != swapped["a"][0] {
		t.Errorf("the budgets %v became %v in another order", twins, swapped)
	}
	if both := budgetNames(t, ":80, :443[click_limit]")[""]; len(slices.Compact(both)) != 1 {
		t.Errorf("a site on ports 80 and 443 has the budgets %v", both)
	}
}
