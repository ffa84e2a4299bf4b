package blocking

import (
	"database/sql"
	"errors"
	"net/http"
	"time"

	"example.com/scenarios/kit"
)

// orders queries through the pool while its transaction holds a connection.
var orders = kit.Scenario{Name: "second-connection", Rule: "pool-exhausted", Rate: 100, Clients: 30, WarmUp: time.Second, Shows: inEither, Service: func(env kit.Env) http.Handler {
	db := openDatabase(env, 50*time.Millisecond)
	db.SetMaxOpenConns(kit.Pick(env, 3, 30))
	return kit.Handle(func(*http.Request) ([]byte, error) { return nil, placeOrder(db, env.Fixed) })
}}

func placeOrder(db *sql.DB, fixed bool) error {
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	if _, err = tx.Exec("INSERT INTO orders"); err == nil && fixed {
		_, err = tx.Exec("UPDATE stock")
	} else if err == nil {
		_, err = db.Exec("UPDATE stock") // culprit: second-connection
	}
	if err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

// reports has too few connections for its slow query.
var reports = kit.Scenario{Name: "small-pool", Rule: "pool-exhausted", Rate: 100, Clients: 40, WarmUp: time.Second, Shows: inEither, Service: func(env kit.Env) http.Handler {
	db := openDatabase(env, 100*time.Millisecond)
	db.SetMaxOpenConns(kit.Pick(env, 2, 40))
	return kit.Handle(func(*http.Request) ([]byte, error) {
		_, err := db.Exec("REFRESH totals") // culprit: small-pool
		return nil, err
	})
}}
