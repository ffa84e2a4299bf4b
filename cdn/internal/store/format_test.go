package store

func formatOneOpensWhole(d db) {}
