//! `/metrics`, for Prometheus. No label holds the name of a gang or a node.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use posse::{EvictionCause, Histogram, Name, Posse, QueueStatus, UsageRow};
use prometheus::proto::{self, Bucket, Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};

use crate::problem::{Answer, Problem};
use crate::site::Site;

const MAX_QUEUES: usize = 1000;
const MAX_RESOURCES: usize = 16;
/// These get series before any other resource, and so do a pool's parts of them.
const CHIEF_RESOURCES: [&str; 3] = ["gpu", "cpu", "memory"];

#[derive(Default)]
struct Families(BTreeMap<&'static str, MetricFamily>);

impl Families {
    fn add(
        &mut self,
        (name, help): (&'static str, &str),
        kind: MetricType,
        labels: &[(&str, &str)],
        mut metric: Metric,
    ) {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("posse_{name}"));
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family
        });
        let pair = |(key, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*key).to_owned());
            pair.set_value((*value).to_owned());
            pair
        };
        metric.set_label(labels.iter().map(pair).collect());
        family.mut_metric().push(metric);
    }

    fn gauge(&mut self, about: (&'static str, &str), labels: &[(&str, &str)], value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.add(about, MetricType::GAUGE, labels, Metric::from_gauge(gauge));
    }

    fn counter(&mut self, about: (&'static str, &str), labels: &[(&str, &str)], value: f64) {
        let (mut metric, mut counter) = (Metric::default(), Counter::default());
        counter.set_value(value);
        metric.set_counter(counter);
        self.add(about, MetricType::COUNTER, labels, metric);
    }

    fn histogram(&mut self, about: (&'static str, &str), labels: &[(&str, &str)], of: &Histogram) {
        let buckets = of.buckets().scan(0, |below, (bound, count)| {
            *below += count;
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound?.as_secs_f64());
            bucket.set_cumulative_count(*below);
            Some(bucket)
        });
        let (mut metric, mut histogram) = (Metric::default(), proto::Histogram::default());
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(of.count());
        histogram.set_sample_sum(of.sum().as_secs_f64());
        metric.set_histogram(histogram);
        self.add(about, MetricType::HISTOGRAM, labels, metric);
    }

    async fn add_runtime(&mut self, partition: &str, posse: &Posse) -> posse::Result<()> {
        let (metrics, own) = (posse.metrics()?, ("partition", partition));
        self.histogram(
            ("gang_wait_seconds", "From a gang's arrival to its first placement."),
            &[own],
            &metrics.waits,
        );
        self.histogram(("round_seconds", "The length of a scheduling round."), &[own], &metrics.rounds);
        self.counter(
            ("placed_tasks_total", "Tasks that were given a node."),
            &[own],
            metrics.placed_tasks as f64,
        );
        for (cause, word) in [
            (EvictionCause::Preempt, "preempt"),
            (EvictionCause::Reclaim, "reclaim"),
            (EvictionCause::Move, "move"),
            (EvictionCause::RepairTimeout, "repair-timeout"),
        ] {
            let tasks = metrics.evicted_tasks.get(&cause).copied().unwrap_or(0);
            self.counter(
                ("evicted_tasks_total", "Tasks that were evicted."),
                &[own, ("cause", word)],
                tasks as f64,
            );
        }
        for (plugin, of) in &metrics.plugins {
            let labels = [own, ("plugin", plugin)];
            self.histogram(
                ("plugin_call_seconds", "The time that a plugin took to answer."),
                &labels,
                &of.calls,
            );
            self.counter(
                ("plugin_failures_total", "A plugin's errors, panics and missed deadlines."),
                &labels,
                of.failures as f64,
            );
        }
        self.gauge(("nodes", "The nodes."), &[own], posse.cluster().await?.nodes().len() as f64);
        let queues = posse.queues().await?;
        let mut resources_left_out = BTreeSet::new();
        for queue in queues.iter().take(MAX_QUEUES) {
            let mut resources: Vec<&Name> = queue.resources.keys().collect();
            resources.sort_by_key(|name| importance(name));
            resources_left_out.extend(resources.drain(MAX_RESOURCES.min(resources.len())..));
            self.add_queue(own, queue, &resources);
        }
        self.gauge(
            ("resources_left_out", "Resources that some queue has no series for, since there are too many."),
            &[own],
            resources_left_out.len() as f64,
        );
        let left_out = queues.len().saturating_sub(MAX_QUEUES) as f64;
        self.gauge(
            ("queues_left_out", "Queues that have no series, since there are too many."),
            &[own],
            left_out,
        );
        Ok(())
    }

    fn add_usage(&mut self, partition: &str, user_label: &str, row: &UsageRow) {
        const SECONDS_PER_HOUR: f64 = 3600.0;
        let (queue, user) =
            (row.queue.as_deref().unwrap_or_default(), row.user.as_deref().unwrap_or_default());
        let owner = [("partition", partition), ("queue", queue), (user_label, user)];
        let about =
            ("waited_seconds_total", "The time for which gangs had no running task, and were in line.");
        self.counter(about, &owner, row.wait_hours * SECONDS_PER_HOUR);
        let mut resources: Vec<&Name> = row.used_hours.keys().collect();
        resources.sort_by_key(|name| importance(name));
        for resource in resources.into_iter().take(MAX_RESOURCES) {
            let labels = [&owner[..], &[("resource", resource)]].concat();
            for (about, hours) in [
                (
                    (
                        "used_resource_seconds_total",
                        "What running tasks asked for, times the time that they ran.",
                    ),
                    &row.used_hours,
                ),
                (
                    (
                        "lost_resource_seconds_total",
                        "The part of that which gangs lost by starting over or failing.",
                    ),
                    &row.lost_hours,
                ),
            ] {
                self.counter(about, &labels, hours.get(resource).unwrap_or(&0.0) * SECONDS_PER_HOUR);
            }
        }
    }

    fn add_queue(&mut self, own: (&str, &str), queue: &QueueStatus, resources: &[&Name]) {
        let named = ("queue", queue.name.as_str());
        for (state, gangs) in [("running", queue.running), ("waiting", queue.waiting)] {
            self.gauge(
                ("queue_gangs", "A queue's gangs that have not ended."),
                &[own, named, ("state", state)],
                gangs.into(),
            );
        }
        for (resource, of) in resources.iter().map(|name| (*name, &queue.resources[*name])) {
            for (about, amount) in [
                (("queue_guarantee", "A queue's guarantee."), Some(of.guarantee)),
                (("queue_capability", "The most that a queue may use."), of.capability),
                (("queue_deserved", "A queue's fair share now."), Some(of.deserved)),
                (("queue_usage", "What a queue's tasks use."), Some(of.usage)),
                (("queue_backlog", "What a queue's gangs want and do not have."), Some(of.backlog)),
            ] {
                let labels = [own, named, ("resource", resource)];
                amount.inspect(|amount| self.gauge(about, &labels, amount.thousandths() as f64 / 1000.0));
            }
        }
    }
}

/// Lower comes first.
fn importance(resource: &str) -> usize {
    let last_part = resource.rsplit('/').next().unwrap_or(resource);
    CHIEF_RESOURCES.iter().position(|chief| *chief == last_part).unwrap_or(CHIEF_RESOURCES.len())
}

pub(crate) async fn metrics(State(site): State<Site>) -> Answer {
    let (mut families, mut running) = (Families::default(), 0_u32);
    for (partition, posse) in site.runtimes() {
        running += u32::from(families.add_runtime(&partition, &posse).await.is_ok());
        // A runtime that keeps no usage has no such counters.
        for row in posse.usage_counters().await.unwrap_or_default() {
            families.add_usage(&partition, site.user_label(), &row);
        }
    }
    families.gauge(
        ("partitions", "The runtimes that schedule here. A standby has none."),
        &[],
        running.into(),
    );
    let text = TextEncoder.encode_to_string(&families.0.into_values().collect::<Vec<_>>());
    let text = text.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(CONTENT_TYPE, format!("{TEXT_FORMAT}; charset=utf-8"))], text).into_response())
}
