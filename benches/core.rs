//! In-process costs of a hook: policy loading, one step, and state serialization.

#![allow(clippy::unwrap_used)]

use std::hint::black_box;

use criterion::{BatchSize, Criterion, criterion_group, criterion_main};
use serde_json::json;
use token_aware::{Event, Reading, Script, Session, Tool, Watcher};

fn run_benchmarks(criterion: &mut Criterion) {
    let mut session = Session::new("bench", 200_000);
    session.compact_at = Some(183_616);
    let build_reading = |tokens| Event::Reading(Reading::new(tokens));
    for name in ["standard", "handoff"] {
        let script = std::rc::Rc::new(Script::named(name));
        let mut watcher = Watcher::new(session.clone(), script.clone());
        watcher.call(Tool::TokenWatch, &json!({}), 0).unwrap();
        for turn in 1..50 {
            assert!(watcher.handle(build_reading(turn * 1_000), turn * 5_000).faults.is_empty());
        }
        let stored = watcher.save().unwrap();
        let restore_watcher = || {
            let mut watcher = Watcher::new(session.clone(), script.clone());
            watcher.restore(black_box(&stored)).unwrap();
            watcher
        };

        let mut group = criterion.benchmark_group(name);
        group.bench_function("load", |bencher| bencher.iter(|| Script::named(name)));
        for (title, tokens) in [("quiet reading", 50_000), ("crossing", 100_000)] {
            let handle_reading = |mut watcher: Watcher| watcher.handle(build_reading(tokens), 250_000);
            group.bench_function(title, |bencher| {
                bencher.iter_batched(restore_watcher, handle_reading, BatchSize::SmallInput)
            });
        }
        group.bench_function("open and store", |bencher| bencher.iter(|| restore_watcher().save()));
    }
}

criterion_group!(core, run_benchmarks);
criterion_main!(core);
