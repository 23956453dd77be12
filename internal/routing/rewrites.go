package routing

import (
	"encoding/json"
	"slices"
	"strings"
)

const (
	// samePath is the placeholder {path}, and foundFile the target of try_files.
	samePath  = "{http.request.uri.path}"
	foundFile = "{http.matchers.file.relative}"
)

// mayRewrite reports whether a handler may change the request line. Those that
// run other routes may, and so may any handler of another plugin.
func (h *handler) mayRewrite() bool {
	switch h.Name {
	case "authentication", "encode", "headers", "log_append", "map", "push", "request_body", "templates", "tracing", "vars",
		"reverse_proxy", "click_limit", "repeat_submit":
		return false
	}
	return true
}

func mayRewriteIn(routes []route) bool {
	return slices.ContainsFunc(routes, func(r route) bool {
		return slices.ContainsFunc(r.Handle, func(h handler) bool {
			if h.Name == "subroute" {
				return h.Errors != nil || mayRewriteIn(h.Routes)
			}
			return h.mayRewrite() && !h.answers()
		})
	})
}

// onlySets reports whether a handler is a rewrite with just one setting.
func (h *handler) onlySets(setting string) bool {
	settings := decode[map[string]json.RawMessage](h.raw)
	delete(settings, "handler")
	return h.Name == "rewrite" && len(settings) == 1 && settings[setting] != nil
}

func (h *handler) onlySetsURI() bool { return h.onlySets("uri") }

// mayBeRewrittenBy reports whether, at a point of a guard's trail, the request
// may differ from the one that the client sent, which the guard's matcher also sees.
func (v *visit) mayBeRewrittenBy(at int) bool {
	return slices.ContainsFunc(v.trail[:at], func(earlier *visit) bool {
		return earlier.mayRewrite() && !earlier.isHandlePathAround(v)
	})
}

// isHandlePathAround reports whether v strips the prefix for a block that holds
// guard, whose matcher therefore sees the stripped path alone.
func (v *visit) isHandlePathAround(guard *visit) bool {
	own := v.ownCondition()
	beginsBlock := own.first && len(own.route.Match) == 0 && v.sharedRoutes(guard) == len(v.conditions)-1
	if !beginsBlock || !v.onlySets("strip_path_prefix") {
		return false
	}
	prefix := decode[struct {
		Prefix string `json:"strip_path_prefix"`
	}](v.raw).Prefix
	return all(guard.ownCondition().route.Match, func(s matcherSet) bool {
		return !namesPrefix(decode[[]string](s["path"]), prefix)
	})
}

// mayRewriteInto reports whether v may turn a path that m does not match into one that it does.
func (v *visit) mayRewriteInto(m matchers) bool {
	if !v.onlySetsURI() {
		return true
	}
	targets := []string{v.URI}
	if strings.HasPrefix(v.URI, foundFile) {
		own := v.ownCondition().route.Match
		if len(own) != 1 || pathOf(v.URI) != foundFile {
			return true
		}
		targets = decode[struct {
			TryFiles []string `json:"try_files"`
		}](own[0]["file"]).TryFiles
	}
	return len(targets) == 0 || slices.ContainsFunc(targets, func(target string) bool {
		path := pathOf(target)
		isStatus := strings.HasPrefix(path, "=") // as in try_files {path} =404
		return path != "" && path != samePath && !isStatus && !m.excludes(onlyPath(path))
	})
}

func pathOf(uri string) string {
	path, _, _ := strings.Cut(uri, "?")
	return path
}

// onlyPath returns matchers for all that the target of a rewrite may become.
func onlyPath(target string) matchers {
	if hasPlaceholder(target) || strings.ContainsAny(target, "#*") || strings.Contains(target, "/.") {
		target = "*"
	} else if !strings.HasPrefix(target, "/") {
		target = "*" + target
	}
	return matchers{{"path": encode([]string{target})}}
}

// rewriteAround returns the rewrite that takes every request away from one of
// the blocks around guard, if there is one.
func rewriteAround(guard *visit, block condition) *visit {
	for _, v := range slices.Backward(guard.trail[:block.at]) {
		if !v.mayRewrite() {
			continue
		}
		if !v.onlySetsURI() || v.yields || !block.route.Match.excludes(onlyPath(pathOf(v.URI))) {
			return nil
		}
		// Whatever the block could match has met this last rewrite too.
		unshared := v.conditions[v.sharedRoutes(guard):]
		takesAll := all(unshared, func(c condition) bool {
			return c.route.Match.allAre(isSteady) && c.route.Match.impliedBy([]condition{block}, anyCondition) &&
				!slices.ContainsFunc(v.trail[c.at:], func(between *visit) bool { return between.mayRewrite() })
		})
		if takesAll {
			return v
		}
		return nil
	}
	return nil
}
