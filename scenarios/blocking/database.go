package blocking

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/http"
	"time"

	"example.com/scenarios/kit"
)

// openDatabase returns database/sql's real pool over a driver whose every statement is a call to the upstream.
func openDatabase(env kit.Env, latency time.Duration) *sql.DB {
	db := sql.OpenDB(remote{client: newClient(), url: fmt.Sprint(env.Upstream, "?delay=", latency)})
	db.SetMaxIdleConns(100)
	return db
}

// remote is the connector, the connection and the transaction.
type remote struct {
	client *http.Client
	url    string
}

func (r remote) Connect(context.Context) (driver.Conn, error) { return r, nil }
func (r remote) Open(string) (driver.Conn, error)             { return r, nil }
func (r remote) Driver() driver.Driver                        { return r }
func (r remote) Begin() (driver.Tx, error)                    { return r, nil }
func (remote) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (remote) Commit() error                                  { return nil }
func (remote) Rollback() error                                { return nil }
func (remote) Close() error                                   { return nil }

func (r remote) ExecContext(context.Context, string, []driver.NamedValue) (driver.Result, error) {
	resp, err := r.client.Get(r.url)
	if err != nil {
		return nil, err
	}
	return driver.RowsAffected(1), resp.Body.Close()
}
