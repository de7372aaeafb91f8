use super::*;

impl Rig {
    fn call_as(&mut self, caller: &str) {
        self.submit("echo", |call| call.origin = Origin::named(caller));
    }

    /// Answers the child's calls one by one, and returns their numbers in the order that it got them.
    fn serve_all(&mut self) -> Vec<u64> {
        let mut order = Vec::new();
        while let Some(call) = self.write(1).pop() {
            order.push(number_of(&call));
            self.respond(1, call["id"].as_u64().unwrap(), "{}");
        }
        order
    }
}

#[test]
fn callers_take_turns_and_each_keeps_its_order() {
    let mut rig = Rig::new(json!({"max_in_flight": 1}), 1);
    for caller in ["ann", "ann", "ann", "ann", "bob", "bob", "cy"] {
        rig.call_as(caller);
    }
    assert_eq!(rig.serve_all(), [1, 2, 5, 7, 3, 6, 4]);
}

#[test]
fn in_a_full_queue_the_newest_call_of_whoever_has_most_gives_way() {
    let mut rig = Rig::new(json!({"max_in_flight": 1, "max_queued": 4}), 1);
    for _ in 0..6 {
        rig.call_as("ann");
    }
    assert_eq!(rig.finished(), [(6, Some(Busy))]);

    for _ in 0..3 {
        rig.call_as("bob");
    }
    assert_eq!(rig.finished(), [(4, Some(Busy)), (5, Some(Busy)), (9, Some(Busy))]);
    assert_eq!(rig.serve_all(), [1, 2, 7, 3, 8]);
}

#[test]
fn nobody_gives_way_to_a_malformed_call_and_large_calls_give_way_to_small_ones() {
    let mut rig = Rig::new(json!({"max_in_flight": 1, "max_queued_bytes": 250}), 1);
    for _ in 0..3 {
        rig.submit("echo", |call| {
            call.origin = Origin::named("ann");
            call.arguments = json!({"n": 0, "pad": "x".repeat(108)}).to_string().into();
        });
    }
    rig.submit("echo", |call| call.arguments = "[not JSON]".into());
    assert_eq!(rig.finished(), [(4, Some(BadRequest))]);

    rig.call_as("bob");
    assert_eq!(rig.finished(), [(3, Some(Busy))]);
}

#[test]
fn nobody_gives_way_to_a_call_that_would_not_fit_even_so() {
    let mut rig = Rig::new(json!({"max_in_flight": 1, "max_queued_bytes": 1000}), 1);
    rig.call();
    for (caller, size) in [("ann", 98), ("bob", 98)].repeat(5).into_iter().chain([("cy", 420)]) {
        rig.submit("echo", |call| {
            call.origin = Origin::named(caller);
            call.arguments = json!({"n": 0, "pad": "x".repeat(size - 16)}).to_string().into();
        });
    }
    assert_eq!(rig.finished(), [(12, Some(Busy))]);
}

#[test]
fn a_flood_of_calls_for_one_child_neither_fills_the_queue_against_others_nor_starves_them() {
    let mut rig = Rig::new(json!({"max_in_flight": 1, "max_queued": 6}), 1);
    rig.dispatcher.affinities.remember(r#""state""#, 1);
    let pinned_as = |rig: &mut Rig, caller: &str| {
        rig.submit("echo", |call| {
            call.origin = Origin::named(caller);
            call.params = r#"{"requestState":"state"}"#.into();
        });
    };
    for _ in 0..7 {
        pinned_as(&mut rig, "ann");
    }
    assert_eq!(rig.dispatcher.children[0].pinned.len(), 6);

    rig.call_as("bob");
    pinned_as(&mut rig, "cy");
    assert_eq!(rig.finished(), [(6, Some(Busy)), (7, Some(Busy))]);
    assert_eq!(rig.serve_all(), [1, 8, 2, 9, 3, 4, 5]);
}

#[test]
fn a_bundle_is_told_its_callers_name_unless_it_has_none() {
    let mut rig = Rig::new(json!({}), 1);
    rig.call_as("ann");
    rig.call_as("anonymous");
    let calls = rig.write(1);
    assert_eq!(calls[0]["params"]["_meta"], json!({"mesh/caller": "ann"}));
    assert_eq!(calls[1]["params"]["_meta"], Value::Null);
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn whatever_others_send_a_lone_call_is_taken_and_waits_one_turn_of_each(
        flood in prop::collection::vec(0..3usize, 0..60), later in prop::collection::vec(0..3usize, 0..60)
    ) {
        let others = ["ann", "bob", "cy"];
        let mut rig = Rig::new(json!({"max_in_flight": 1, "max_queued": 8}), 1);
        for index in flood {
            rig.call_as(others[index]);
        }
        rig.call_as("dee");
        let lone = rig.calls;
        for index in later {
            rig.call_as(others[index]);
        }

        prop_assert!(rig.dispatcher.queued() <= 8);
        let place = rig.serve_all().iter().position(|number| *number == lone);
        prop_assert!(place.is_some_and(|place| place <= 1 + others.len()), "{place:?}");
        prop_assert_eq!(rig.outcomes().len() as u64, rig.calls);
        prop_assert_eq!(rig.dispatcher.queued_bytes, 0);
    }
}
