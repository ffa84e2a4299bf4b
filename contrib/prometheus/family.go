package culpritprom

import "github.com/prometheus/client_golang/prometheus"

// family is a collector of metrics that share a prefix and constant labels.
type family struct {
	prefix  string
	labels  prometheus.Labels
	descs   []*prometheus.Desc
	collect func(chan<- prometheus.Metric)
}

// reading makes one value of a metric, with its variable labels.
type reading func(value float64, labels ...string) prometheus.Metric

func (f *family) add(kind prometheus.ValueType, name, help string, labels []string) reading {
	desc := prometheus.NewDesc(f.prefix+name, help, labels, f.labels)
	f.descs = append(f.descs, desc)
	return func(value float64, labels ...string) prometheus.Metric {
		m, err := prometheus.NewConstMetric(desc, kind, value, labels...)
		if err != nil {
			return prometheus.NewInvalidMetric(desc, err)
		}
		return m
	}
}

func (f *family) counter(name, help string, labels ...string) reading {
	return f.add(prometheus.CounterValue, name, help, labels)
}

func (f *family) gauge(name, help string, labels ...string) reading {
	return f.add(prometheus.GaugeValue, name, help, labels)
}

func (f *family) collector(collect func(chan<- prometheus.Metric)) prometheus.Collector {
	f.collect = collect
	return f
}

func (f *family) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range f.descs {
		out <- desc
	}
}

func (f *family) Collect(out chan<- prometheus.Metric) { f.collect(out) }
