package cpu

import (
	"net/http"
	"reflect"
	"strconv"

	"example.com/scenarios/kit"
)

// export looks up a field of each row by its name.
var export = kit.Scenario{Name: "reflection", Rule: "reflection", Rate: 400, Service: func(env kit.Env) http.Handler {
	rows := make([]row, 30_000)
	sum := kit.Pick(env, sumByName, sumDirectly)
	return kit.Handle(func(*http.Request) ([]byte, error) { return strconv.AppendInt(nil, sum(rows), 10), nil })
}}

type row struct{ ID, Customer, Item, Quantity, Price int64 }

func sumByName(rows []row) (sum int64) {
	for i := range rows {
		sum += reflect.ValueOf(&rows[i]).Elem().FieldByName("Price").Int() // culprit: reflection
	}
	return sum
}

func sumDirectly(rows []row) (sum int64) {
	for i := range rows {
		sum += rows[i].Price
	}
	return sum
}
