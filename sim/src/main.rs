use std::{collections::BTreeMap, ops::RangeInclusive, process::ExitCode, sync::Mutex, time::Instant};

use clap::Parser;
use readiness_sim::{Counts, Failure};

/// Runs agents and coordinators under faults, on simulated time
#[derive(Parser)]
struct Arguments {
    /// One seed, or FIRST-LAST
    #[arg(default_value = "1-2000", value_parser = seeds)]
    seeds: RangeInclusive<u64>,
    /// How many of the last lines of the first failure's story to print
    #[arg(long, default_value_t = 40)]
    lines: usize,
    /// Stop after this many failures
    #[arg(long, default_value_t = 10)]
    failures: usize,
}

fn seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("it must be a number, or a range such as 1-2000".into())
}

#[derive(Default)]
struct Results {
    passed: u64,
    counts: Counts,
    slowest_convergence: i64,
    failures: BTreeMap<u64, Failure>,
}

fn main() -> ExitCode {
    let (arguments, started) = (Arguments::parse(), Instant::now());
    let Results { passed, counts, slowest_convergence, failures } = run_all(&arguments);
    if let Some((seed, Failure { story, .. })) = failures.first_key_value() {
        println!("The story of seed {seed}, in seconds:");
        for line in &story[story.len().saturating_sub(arguments.lines)..] {
            println!("{line}");
        }
    }
    println!("{passed} seeds passed and {} failed in {:.0?}.", failures.len(), started.elapsed());
    println!("Those that passed had {counts}. The slowest converged in {} s.", slowest_convergence / 1000);
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run_all(arguments: &Arguments) -> Results {
    let (seeds, results) = (Mutex::new(arguments.seeds.clone()), Mutex::<Results>::default());
    let next = || {
        seeds.lock().ok()?.next().filter(|_| results.lock().is_ok_and(|all| all.failures.len() < arguments.failures))
    };
    let work = || {
        while let Some(seed) = next() {
            let outcome = readiness_sim::run(seed);
            let Ok(mut results) = results.lock() else { return };
            match outcome {
                Ok(summary) => {
                    results.passed += 1;
                    results.counts += summary.counts;
                    results.slowest_convergence = summary.converged_in.max(results.slowest_convergence);
                }
                Err(failure) => {
                    println!("seed {seed} FAILED: {}", failure.what);
                    results.failures.insert(seed, failure);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, Into::into) {
            scope.spawn(work);
        }
    });
    results.into_inner().expect("no worker panics")
}
