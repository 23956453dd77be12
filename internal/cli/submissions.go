package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/admin"
	"github.com/caddyrequestguard/caddy-requestguard/internal/cli/report"
)

// Submissions is the command for the claims of repeat_submit.
var Submissions = caddycmd.Command{
	Name:  "submissions",
	Usage: "[<command>]",
	Short: "Lists and resolves the stuck writes of repeat_submit",
	Long: "Asks a running Caddy, through its admin endpoint, for the requests whose outcome is unknown.\n" +
		"Their retries are refused until you release them, or record that they did run.",
	CobraFunc: addSubmissionCommands,
}

// submissionCommands is one run of the command.
type submissionCommands struct {
	commandLine
	storeType, host string
	most            int

	stdin  io.Reader
	stderr io.Writer
	// argument is that of a subcommand which takes one.
	argument string
}

// submissionBody is that of a request about a submission.
type submissionBody struct {
	Key   string `json:"key,omitempty"`
	State string `json:"state,omitempty"`
}

func addSubmissionCommands(cmd *cobra.Command) {
	s := new(submissionCommands)
	s.addAddressFlags(cmd)
	cmd.PersistentFlags().BoolVar(&s.asJSON, "json", false, "Write JSON")
	cmd.PersistentFlags().StringVar(&s.storeType, "type", "", "Look only in stores of this type, such as redis")

	list := s.subcommand("list", "Lists the requests whose outcome is unknown (the default)", s.list)
	find := s.subcommand("find <key>", "Finds a request by its idempotency key; - reads that from standard input", s.find)
	find.Flags().StringVar(&s.host, "host", "", "Host that the request was sent to, such as shop.example.com")
	for _, sub := range []*cobra.Command{cmd, list} {
		sub.Flags().IntVarP(&s.most, "number", "n", 0, "How many requests at most (default: all)")
	}
	cmd.AddCommand(list, find,
		s.subcommand("get <id>", "Shows a request's claim", s.get),
		s.subcommand("release <id>", "Records that a request had no effect, so that its retry runs", s.release),
		s.subcommand("done <id>", "Records that a request did run, so that its retry is told so", s.done),
	)
	cmd.Args, cmd.RunE = cobra.NoArgs, list.RunE
}

// subcommand returns one that finds Caddy before it runs.
func (s *submissionCommands) subcommand(use, short string, run func() error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) != strings.Count(use, "<") {
			return fmt.Errorf("write: caddy submissions %s [flags]", use)
		}
		s.stdin, s.stdout, s.stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
		s.argument = strings.Join(args, "")
		if err := s.findCaddy(); err != nil {
			return err
		}
		return run()
	}}
}

// path returns a path under submissions, with a query that has the parameters and --type.
func (s *submissionCommands) path(rest string, parameters ...string) string {
	if s.storeType != "" {
		parameters = append(parameters, "type="+url.QueryEscape(s.storeType))
	}
	return "submissions" + rest + "?" + strings.Join(parameters, "&")
}

func (s *submissionCommands) pathOfID() string { return s.path("/" + url.PathEscape(s.argument)) }

func (s *submissionCommands) list() error {
	var all admin.SubmissionList
	open := func(page admin.SubmissionList) ([]admin.Submission, string) {
		all.Incomplete = all.Incomplete || page.Incomplete
		return page.Submissions, page.Next
	}
	var err error
	if all.Submissions, err = fetchPages(&s.commandLine, s.path("", "state=unknown"), s.most, open); err != nil {
		return err
	}
	slices.SortStableFunc(all.Submissions, func(a, b admin.Submission) int { return a.Started.Compare(b.Started) })
	return s.showList(all)
}

func (s *submissionCommands) find() (err error) {
	if s.host == "" {
		return errors.New("say which host the request was sent to, as in --host shop.example.com")
	}
	body := submissionBody{Key: s.argument}
	if body.Key == "-" {
		if body.Key, err = readKey(s.stdin); err != nil {
			return err
		}
	}
	found, err := send[admin.SubmissionList](&s.commandLine, http.MethodGet, s.path("", "host="+url.QueryEscape(s.host)), body)
	if err != nil {
		return err
	}
	if len(found.Submissions) == 0 && !s.asJSON && !found.Incomplete {
		return fmt.Errorf("no request with that key is stuck on %s", s.host)
	}
	return s.showList(found)
}

func (s *submissionCommands) get() error {
	return s.showOne(fetch[admin.Submission](&s.commandLine, http.MethodGet, s.pathOfID()))
}

func (s *submissionCommands) release() error {
	return s.showOne(fetch[admin.Submission](&s.commandLine, http.MethodDelete, s.pathOfID()))
}

func (s *submissionCommands) done() error {
	body := submissionBody{State: checker.Done.String()}
	return s.showOne(send[admin.Submission](&s.commandLine, http.MethodPut, s.pathOfID(), body))
}

func (s *submissionCommands) showList(list admin.SubmissionList) error {
	if list.Incomplete {
		_, _ = fmt.Fprintln(s.stderr, "A store is still looking for stuck requests, so some may be missing. Ask again shortly.")
	}
	return show(&s.commandLine, list, func(list admin.SubmissionList) [][]string {
		rows := [][]string{{"ID", "STARTED", "STATE", "REQUEST"}}
		for _, one := range list.Submissions {
			rows = append(rows, []string{one.ID, startOf(one), stateOf(one), requestOf(one)})
		}
		return rows
	})
}

func (s *submissionCommands) showOne(one admin.Submission, err error) error {
	if err != nil {
		return err
	}
	return show(&s.commandLine, one, func(one admin.Submission) [][]string {
		rows := [][]string{{"id", one.ID}, {"state", stateOf(one)}, {"store", one.Type}}
		if one.Method != "" {
			rows = append(rows, []string{"request", requestOf(one)}, []string{"started", startOf(one)})
		}
		if one.ExpiresIn > 0 {
			rows = append(rows, []string{"guarded", "for another " + report.InSeconds(one.ExpiresIn)})
		}
		return rows
	})
}

func startOf(s admin.Submission) string {
	if s.Started.IsZero() {
		return "-"
	}
	return s.Started.Format(time.RFC3339)
}

func stateOf(s admin.Submission) string {
	if s.DryRun {
		return s.State + " (dry run)"
	}
	return s.State
}

func requestOf(s admin.Submission) string {
	return cmp.Or(strings.TrimSpace(report.Visible(s.Method+" "+s.Path)), "-")
}
