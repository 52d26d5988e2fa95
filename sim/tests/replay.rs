//! The simulation's own promises. `tests/run.sh` runs its seeds, on an optimized build.

use readiness_sim::{Counts, Options, run, run_with};

#[test]
fn a_seed_replays_exactly_on_any_thread() {
    let summaries = |seeds: [u64; 3]| seeds.map(|seed| run(seed).unwrap());
    let forwards = summaries([1, 2, 3]);
    let mut backwards = std::thread::spawn(move || summaries([3, 2, 1])).join().unwrap();
    backwards.reverse();
    assert_eq!(forwards, backwards);
    assert_ne!(forwards[0].fingerprint, forwards[1].fingerprint);
}

#[test]
fn the_judge_has_every_kind_of_write_to_judge() {
    let mut total = Counts::default();
    let has_every_kind = (1..=50).any(|seed| {
        total += run(seed).unwrap().counts;
        [total.holds, total.releases, total.by_leader, total.under_cap].iter().all(|count| *count > 0)
    });
    assert!(has_every_kind, "{total}");
}

#[test]
fn without_the_precondition_a_seed_fails_and_its_story_ends_with_the_write() {
    let options = Options { unconditional: true };
    let failure = (1..=50).find_map(|seed| run_with(seed, options).err()).expect("a failure");
    let mut story = failure.story.iter().filter(|line| !line.contains("in the end"));
    assert!(failure.what.starts_with("on n"), "{}", failure.what);
    assert!(story.next().unwrap().contains("nodes, backstop after"));
    assert!(story.next_back().unwrap().contains("ms after deciding"), "{failure:#?}");
}
