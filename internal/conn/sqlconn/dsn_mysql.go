package sqlconn

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

// mysqlSettings are the server's variables that a DSN may name. Any other can start with "@@".
var mysqlSettings = regexp.MustCompile(`(?i)^(` + strings.Join(strings.Fields(`
	time_zone sql_\w+ autocommit (tx|transaction)_isolation (wait|interactive|lock_wait|net_read|net_write)_timeout
	max_(execution|statement)_time character_set_\w+ collation_connection foreign_key_checks unique_checks
	group_concat_max_len default_storage_engine binlog_format (innodb|wsrep|tidb|aurora)_\w+ @@[\w.]+`), "|") + `)$`)

// mysqlSession is what each connection needs, whatever the server's defaults are. The
// timeouts end a connection whose node has stalled in the middle of a message.
var mysqlSession = map[string]string{
	"autocommit":               "1",
	"innodb_lock_wait_timeout": mysqlNoWait,
	"net_read_timeout":         "3",
	"net_write_timeout":        "3",
}

func mysqlSource(dsn string) (source, error) {
	errUnusable := fmt.Errorf(unusableDSN, "MySQL", "mysql://user:password@host:3306/database")
	u, err := url.Parse(dsn)
	if err != nil || len(u.Path) < 2 {
		return source{}, errUnusable
	}
	query := u.Query()
	address := "tcp(" + u.Host + ")"
	if query.Has("socket") {
		address = "unix(" + query.Get("socket") + ")"
		query.Del("socket")
	}
	config, err := mysql.ParseDSN(address + u.EscapedPath() + "?" + query.Encode())
	if err != nil {
		return source{}, errUnusable
	}
	if err := adoptMySQLParameters(config); err != nil {
		return source{}, err
	}
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	config.ParseTime = true
	config.Loc = time.UTC
	config.InterpolateParams = true
	config.ClientFoundRows = false                               // InsertMissing counts the rows that changed
	config.ReadTimeout = cmp.Or(config.ReadTimeout, time.Minute) // closing a result watches no context
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return source{}, errUnusable
	}
	return serverSource(MySQL, config.Addr+"/"+config.DBName, connector), nil
}

// adoptMySQLParameters goes through the parameters that the driver would send to the
// server as variables, which fails the connection unless the server knows them all.
func adoptMySQLParameters(config *mysql.Config) error {
	var mode, weakerMode, authorities string
	variables := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(config.Params)) {
		value := config.Params[name]
		name, _ = url.QueryUnescape(name) // we escaped it, and the driver has not undone that
		switch {
		case mysqlSettings.MatchString(name):
			variables[name] = value
		case isAmong(name, "ssl-mode sslaccept"):
			mode = value
		case isAmong(name, "ssl useSSL"):
			weakerMode = value
		case isAmong(name, "ssl-ca sslrootcert"):
			authorities = value
		case !isAmong(name, otherClientsParameters):
			return unknownParameter("MySQL", name, "if it is a server variable, write @@"+name)
		}
	}
	maps.Copy(variables, mysqlSession)
	config.Params = variables
	if mode == "" && weakerMode == "" && authorities == "" {
		return nil
	}
	return setMySQLTLS(config, cmp.Or(mode, weakerMode, config.TLSConfig, "verify_ca"), authorities)
}

// setMySQLTLS takes a TLS mode in the words of the mysql client, Prisma, JDBC or Node's
// mysql2, and the name of a file of certificate authorities, if there is one.
func setMySQLTLS(config *mysql.Config, mode, authorities string) error {
	settings := &tls.Config{}
	if authorities != "" {
		pem, err := os.ReadFile(authorities)
		if err != nil {
			return fmt.Errorf("the MySQL DSN's ssl-ca: %w", err)
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(pem) {
			return errors.New("the MySQL DSN's ssl-ca holds no PEM certificate")
		}
	}
	mode = strings.ReplaceAll(mode, " ", "")
	switch {
	case isAmong(mode, "disabled disable false"):
		config.TLS, config.TLSConfig = nil, "false"
		return nil
	case isAmong(mode, "preferred prefer"):
		settings.InsecureSkipVerify = true
		config.AllowFallbackToPlaintext = true
	case isAmong(mode, `required require skip-verify accept_invalid_certs {"rejectUnauthorized":false}`):
		settings.InsecureSkipVerify = true
		if authorities != "" {
			settings.VerifyConnection = chainVerifier(settings.RootCAs)
		}
	case isAmong(mode, "verify_ca"):
		settings.InsecureSkipVerify = true // which skips the host's name too
		settings.VerifyConnection = chainVerifier(settings.RootCAs)
	case !isAmong(mode, `verify_identity verify-full strict true {"rejectUnauthorized":true}`):
		return errors.New("the MySQL DSN's TLS mode is unknown; write ssl-mode=DISABLED, " +
			"PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
	}
	config.TLS = settings
	return nil
}

// chainVerifier accepts a certificate of any name that one of the authorities has signed.
func chainVerifier(authorities *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: authorities, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
}
