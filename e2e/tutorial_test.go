package e2e

import (
	"fmt"
	"testing"
)

func TestTheTutorial(t *testing.T) {
	contains(t, "the tutorial", readFile(t, "docs/tutorial.md"), readFile(t, "examples/tutorial/Caddyfile"))
	shop := &backend{addr: startFlaskApp(t, repository+"/examples/tutorial/shop.py")}
	n, browser := startRecipe(t, "tutorial/Caddyfile", shop, shop), startBrowser(t)
	browser.open(t, "http://"+n.Addr)
	browser.aim(t, "button")
	browser.click(t)
	n.awaitMetric(t, `submissions_total{result="first"}`, 1)
	browser.click(t)
	browser.awaitText(t, "Orders: 1", "Thank you.")

	n.expect(t, post("/orders", "item=pen", asForm), "303", "409 duplicate")
	n.expect(t, post("/orders", "item=ink", asForm, key("order-1")), "303", "303 replayed")
	n.expect(t, post("/orders", "item=cup", asForm, key("order-1")), "422 key_reused")
	contains(t, "the flood", tally(atOnce(12, func(i int) answer { return n.do(post("/orders", fmt.Sprint("item=", i), asForm)) })), "429 limited")
	contains(t, "the top users", n.cli(t, "top"), "127.0.0.1")
	n.cli(t, "reset", "127.0.0.1")
	n.expect(t, post("/orders", "item=last", asForm), "303")
}
