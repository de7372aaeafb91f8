//! The rule against simulated traffic, for both kinds of mistake.

use super::*;
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

const OLD_SECONDS: f64 = 30.0;
const PROBATION_SECONDS: f64 = 30.0;

/// Somebody whose calls come at random, at a steady pace.
#[derive(Debug, Clone)]
struct Caller {
    name: String,
    /// Calls a second, to the old version and to the new.
    pace: [f64; 2],
    /// The share of them that fail.
    fails: [f64; 2],
}

/// When the verdict came: after how many seconds and calls.
fn simulate(callers: &[Caller], seed: [u8; 32]) -> Option<(f64, usize)> {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let mut calls_to = |version: usize, seconds: f64| {
        let mut uniform = || (f64::from(random.next_u32()) + 0.5) / 2f64.powi(32);
        let mut calls = Vec::new();
        for caller in callers.iter().filter(|caller| caller.pace[version] > 0.0) {
            let mut time = -uniform().ln() / caller.pace[version];
            while time < seconds {
                calls.push((Duration::from_secs_f64(time), caller.name.as_str(), uniform() < caller.fails[version]));
                time -= uniform().ln() / caller.pace[version];
            }
        }
        calls.sort();
        calls
    };

    let start = Instant::now();
    let mut before = Tally::new(start);
    for (time, caller, has_failed) in calls_to(0, OLD_SECONDS) {
        before.count(caller, has_failed, start + time);
    }

    let swap = start + Duration::from_secs_f64(OLD_SECONDS);
    let mut probation = Probation::new(before, swap);
    for (number, (time, caller, has_failed)) in calls_to(1, PROBATION_SECONDS).into_iter().enumerate() {
        if let Some(deadline) = probation.deadline().filter(|deadline| *deadline <= swap + time) {
            probation.judge(deadline);
        }
        probation.count(caller, has_failed, swap + time);
        if probation.verdict().is_some() {
            return Some((time.as_secs_f64(), number + 1));
        }
    }
    None
}

/// Callers whom both versions serve alike, each with its own share of failures up to `most_failures`.
fn team(sizes: std::ops::Range<usize>, is_named: bool, most_failures: f64) -> impl Strategy<Value = Vec<Caller>> {
    prop::collection::vec((5.0..25.0, 0.0..most_failures), sizes).prop_map(move |callers| {
        let name = |number| if is_named { format!("caller{number}") } else { ANONYMOUS.to_owned() };
        let caller = |(number, (pace, fails))| Caller { name: name(number), pace: [pace; 2], fails: [fails; 2] };
        callers.into_iter().enumerate().map(caller).collect()
    })
}

fn any_team(most_failures: f64) -> impl Strategy<Value = Vec<Caller>> {
    prop_oneof![team(1..6, true, most_failures), team(1..6, false, most_failures)]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_version_that_is_like_the_old_one_stays_however_often_both_fail(callers in any_team(1.0), seed: [u8; 32]) {
        prop_assert_eq!(simulate(&callers, seed), None);
    }

    #[test]
    fn one_callers_bad_arguments_undo_no_good_version(
        mut callers in any_team(0.2),
        name in prop::sample::select(&["mallory", ANONYMOUS, NODE_CALLER][..]),
        pace_before in prop_oneof![Just(0.0), 1.0..20.0],
        flood in 1.0..500.0,
        seed: [u8; 32],
    ) {
        callers.push(Caller { name: name.to_owned(), pace: [pace_before, flood], fails: [0.0, 1.0] });

        // An anonymous caller who stops its good calls takes successes away, as a bad version does.
        let others: f64 = callers.iter().map(|caller| caller.pace[0]).sum::<f64>() - pace_before;
        prop_assume!(name == "mallory" || pace_before < others / 2.0);
        prop_assert_eq!(simulate(&callers, seed), None);
    }

    #[test]
    fn a_version_that_fails_nearly_every_call_is_undone_soon_whoever_calls(
        mut callers in any_team(0.2),
        fails in 0.97..=1.0,
        seed: [u8; 32],
    ) {
        for caller in &mut callers {
            caller.fails[1] = fails;
        }
        let verdict = simulate(&callers, seed);
        prop_assert!(verdict.is_some_and(|(_, calls)| calls <= 120), "{verdict:?}");
    }

    #[test]
    fn so_is_one_whose_anonymous_callers_the_old_version_never_had(mut callers in team(1..6, false, 0.2), seed: [u8; 32]) {
        for caller in &mut callers {
            caller.pace[0] = 0.0;
            caller.fails[1] = 1.0;
        }
        prop_assert_eq!(simulate(&callers, seed).map(|(_, calls)| calls), Some(FEWEST_CALLS as usize));
    }

    #[test]
    fn a_version_that_fails_half_the_calls_of_named_callers_is_undone(
        mut callers in team(2..6, true, 0.05),
        fails in 0.5..0.9,
        seed: [u8; 32],
    ) {
        for caller in &mut callers {
            caller.fails[1] = fails;
        }
        prop_assert!(simulate(&callers, seed).is_some());
    }

    #[test]
    fn a_caller_who_floods_it_with_bad_arguments_does_not_shield_a_bad_version(
        mut callers in team(2..6, true, 0.05),
        flood in 1.0..200.0,
        seed: [u8; 32],
    ) {
        for caller in &mut callers {
            caller.fails[1] = 1.0;
        }
        callers.push(Caller { name: "mallory".to_owned(), pace: [flood; 2], fails: [1.0; 2] });
        prop_assert!(simulate(&callers, seed).is_some());
    }
}

#[test]
fn a_burst_of_failures_is_judged_though_no_call_follows() {
    let start = Instant::now();
    let swap = start + Duration::from_secs(5);
    let mut before = Tally::new(start);
    for _ in 0..5 {
        before.count(ANONYMOUS, false, start);
    }

    let mut probation = Probation::new(before, swap);
    let wakes = (0..20).filter(|_| probation.count(ANONYMOUS, true, swap)).count();
    assert_eq!((wakes, probation.verdict(), probation.deadline()), (1, None, Some(swap + LONGEST_WAIT)));

    probation.judge(swap + LONGEST_WAIT);
    assert_eq!(probation.verdict(), Some("it failed 20 of its last 20 calls, and the one before it 0 of 5"));
}

#[test]
fn a_named_caller_who_is_new_and_alone_undoes_nothing() {
    let now = Instant::now();
    let mut probation = Probation::new(Tally::new(now), now);
    for _ in 0..1000 {
        probation.count("mallory", true, now);
    }
    probation.judge(now + LONGEST_WAIT);
    assert_eq!(probation.verdict(), None);
}

#[test]
fn a_version_that_has_worked_outlasts_a_lull_during_a_flood_but_not_the_end_of_all_success() {
    let start = Instant::now();
    let at = |millis: u64| start + Duration::from_millis(millis);
    let mut before = Tally::new(start);
    (0..1000).for_each(|millis| before.count(ANONYMOUS, false, at(millis)));

    // Nothing succeeds in the third second, nor from the fifth on.
    let mut probation = Probation::new(before, at(1000));
    let verdict_at = (1000..10_000).find(|millis| {
        probation.count(ANONYMOUS, (2000..3000).contains(millis) || *millis >= 4000, at(*millis));
        probation.verdict().is_some()
    });
    assert!(verdict_at.is_some_and(|millis| (7000..8000).contains(&millis)), "{verdict_at:?}");
}

#[test]
fn a_flood_undoes_no_version_that_a_slow_caller_gets_answers_from() {
    let start = Instant::now();
    let at = |tenths: u64| start + Duration::from_millis(100 * tenths);
    let mut before = Tally::new(start);
    (0..200).step_by(40).for_each(|tenths| before.count(ANONYMOUS, false, at(tenths)));

    let mut probation = Probation::new(before, at(190));
    for tenths in 200..1400 {
        probation.count(ANONYMOUS, tenths % 40 != 0, at(tenths));
        assert_eq!(probation.verdict(), None, "after {tenths} tenths of a second");
    }
}
