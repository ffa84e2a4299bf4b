package cache_test

import (
	"context"
	"fmt"
	"time"

	"github.com/culprit-go/culprit/cache"
)

func Example() {
	c, err := cache.New(cache.Config{MaxBytes: 1 << 30, TTL: time.Minute})
	if err != nil {
		panic(err)
	}
	defer c.Close()

	if err := c.Set("greeting", []byte("hello")); err != nil {
		panic(err)
	}
	value, ok := c.Get(nil, "greeting")
	fmt.Println(string(value), ok)
	// Output: hello true
}

func ExampleTyped_Load() {
	type user struct{ Name string }

	c, err := cache.New(cache.Config{TTL: time.Minute})
	if err != nil {
		panic(err)
	}
	defer c.Close()
	users := cache.NewTyped(c, cache.JSON[user]{})

	for range 2 {
		u, err := users.Load(context.Background(), "user:7", func(context.Context) (user, error) {
			fmt.Println("asking the database")
			return user{Name: "root"}, nil
		})
		fmt.Println(u.Name, err)
	}
	// Output:
	// asking the database
	// root <nil>
	// root <nil>
}
