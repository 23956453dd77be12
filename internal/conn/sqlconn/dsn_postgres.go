package sqlconn

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// postgresSettings are the server's settings that a DSN may name. Any other can go into "options".
var postgresSettings = regexp.MustCompile(`(?i)^(` + strings.Join(strings.Fields(`
	options application_name search_path role timezone datestyle intervalstyle client_encoding bytea_output
	extra_float_digits standard_conforming_strings synchronous_commit plan_cache_mode row_security jit\w*
	statement_timeout lock_timeout transaction_timeout idle_(in_transaction_)?session_timeout
	client_min_messages client_connection_check_interval default_(transaction_\w+|tablespace) tcp_keepalives_\w+
	tcp_user_timeout (maintenance_)?work_mem temp_buffers (random|seq)_page_cost max_parallel_workers_per_gather
	enable_\w+ lc_\w+ log_\w+ \w+\.\w+`), "|") + `)$`)

// postgresSSLMode finds the other spellings of sslmode, with their value.
var postgresSSLMode = regexp.MustCompile(`(?i)([?&])ssl[-_]?mode=([\w-]+)`)

func postgresSource(dsn string) (source, error) {
	config, err := pgx.ParseConfig(postgresSSLMode.ReplaceAllStringFunc(dsn, respellSSLMode))
	if err != nil {
		return source{}, fmt.Errorf(unusableDSN, "PostgreSQL", "postgres://user:password@host:5432/database")
	}
	if err := adoptPostgresParameters(config.RuntimeParams); err != nil {
		return source{}, err
	}
	if config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		// A cached statement keeps its plan, and a plan that was made while a table was
		// small would scan all of it after a burst. It would not work through PgBouncer either.
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	otherHost := func(f *pgconn.FallbackConfig) bool { return f.Host != config.Host || f.Port != config.Port }
	if config.ValidateConnect == nil && slices.ContainsFunc(config.Fallbacks, otherHost) {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	location := fmt.Sprintln(config.Host, config.Port, config.Database, config.RuntimeParams["search_path"])
	return serverSource(Postgres, location, stdlib.GetConnector(*config)), nil
}

// respellSSLMode turns a parameter such as "?ssl-mode=REQUIRED" into "?sslmode=require".
func respellSSLMode(parameter string) string {
	_, mode, _ := strings.Cut(parameter, "=")
	spellings := strings.NewReplacer("disabled", "disable", "preferred", "prefer", "required", "require",
		"no-verify", "require", "verify_identity", "verify-full", "_", "-")
	return parameter[:1] + "sslmode=" + spellings.Replace(strings.ToLower(mode))
}

// adoptPostgresParameters goes through the parameters that pgx would send to the server,
// which refuses a connection that names one that it does not know.
func adoptPostgresParameters(parameters map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		value := parameters[name]
		switch {
		case postgresSettings.MatchString(name):
			continue
		case isAmong(name, "schema currentSchema"):
			if value != "public" { // which is the default, and PgBouncer refuses any search_path
				parameters["search_path"] = pgx.Identifier{value}.Sanitize()
			}
		case isAmong(name, otherClientsParameters), name == "gssencmode" && value != "require":
		default:
			return unknownParameter("PostgreSQL", name, "if it is a server setting, write options=-c%20"+name+"%3D<value>")
		}
		delete(parameters, name)
	}
	return nil
}
