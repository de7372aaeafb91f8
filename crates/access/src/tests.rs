use crate::{Decision, Policy, Principal, Target};
use mesh_config::{Config, Source};
use mesh_mcp::Listing;
use mesh_protocol::{ErrorKind, Identity, Method, Origin};
use proptest::prelude::*;
use proptest::test_runner::{Config as ProptestConfig, RngSeed};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::{Duration, Instant};

const FORBIDDEN: Option<ErrorKind> = Some(ErrorKind::Forbidden);
const BAD: Option<ErrorKind> = Some(ErrorKind::BadRequest);

struct Shop {
    config: Config,
    policy: Policy,
    listing: Listing,
    now: Instant,
}

impl Shop {
    fn new(rules: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("mesh.json");
        let modules = json!({"shop": {"command": "shop", "access": rules}});
        std::fs::write(&file, json!({"callers": {"groups": {"ops": ["ann"]}}, "modules": modules}).to_string())
            .unwrap();
        let config = Source { file: Some(file), ..Source::default() }.load_in(&Default::default()).unwrap();

        let item = json!({"anyOf": [{"$ref": "#/$defs/Item"}, {"type": "null"}]});
        let input = json!({
            "properties": {"amount": {}, "items": {"items": item}},
            "$defs": {"Item": {"properties": {"skuId": {}, "parts": {"items": {"$ref": "#/$defs/Item"}}}}},
        });
        let tools = json!([
            {"name": "refund", "input": input},
            {"name": "get_price", "annotations": {"readOnlyHint": true}},
            {"name": "get_cart", "annotations": {"readOnlyHint": "true"}},
        ]);
        let listing = serde_json::from_str(&json!({"revision": "", "tools": tools}).to_string()).unwrap();
        Self {
            policy: Policy::new("shop", &config.access["shop"], None).unwrap(),
            config,
            listing,
            now: Instant::now(),
        }
    }

    fn decide(&self, origin: &Origin, name: &str, arguments: &str) -> Decision {
        let target = Target::Tool { name, arguments: arguments.as_bytes(), listing: Some(&self.listing) };
        self.policy.decide(Principal::new(origin, &self.config.callers), &target, Some(self.now))
    }

    fn call(&self, caller: &str, tool: &str, arguments: &str) -> Option<ErrorKind> {
        refusal(self.decide(&Origin::named(caller), tool, arguments))
    }

    fn method(&self, method: Method, params: &str) -> Option<ErrorKind> {
        let origin = Origin::named("bob");
        let principal = Principal::new(&origin, &self.config.callers);
        refusal(self.policy.decide_method(principal, method, params.as_bytes(), self.now))
    }

    fn shown(&self, caller: &str) -> Vec<&str> {
        let origin = Origin::named(caller);
        let principal = Principal::new(&origin, &self.config.callers);
        self.listing
            .tools
            .iter()
            .filter(|tool| self.policy.shows_tool(principal, tool))
            .map(|tool| &*tool.name)
            .collect()
    }
}

fn refusal(decision: Decision) -> Option<ErrorKind> {
    match decision {
        Decision::Granted { .. } => None,
        Decision::Refused(refusal) => Some(refusal.kind),
        Decision::Deferred => panic!("the tools are known"),
    }
}

#[test]
fn names_globs_and_groups_match_but_no_glob_stands_for_anonymous() {
    for (pattern, allowed) in [
        ("bob", "bob"),
        ("a*", "ann"),
        ("*", "ann bob sso+cy"),
        ("anonymous", "anonymous"),
        ("group:ops", "ann"),
        ("group:sso+*", "sso+cy"),
    ] {
        let shop = Shop::new(json!([{"callers": [pattern]}]));
        let login = Identity { name: "sso+cy".into(), groups: vec!["sso+ops".into()], ..Identity::default() };
        for origin in [Origin::named("ann"), Origin::named("bob"), Origin::Anonymous, Origin::Caller(Arc::new(login))] {
            let is_allowed = allowed.split(' ').any(|name| name == origin.name());
            assert_eq!(refusal(shop.decide(&origin, "refund", "")).is_none(), is_allowed, "{pattern} {origin:?}");
        }
    }
}

#[test]
fn read_only_grants_the_tools_that_declare_it_and_nothing_else() {
    let shop = Shop::new(json!([{"callers": ["*"], "read_only": true}]));
    assert_eq!(shop.shown("bob"), ["get_price"]);
    assert_eq!(shop.call("bob", "get_price", ""), None);
    for tool in ["refund", "get_cart", "absent"] {
        assert_eq!(shop.call("bob", tool, ""), FORBIDDEN);
    }
    assert_eq!(shop.method(Method::ReadResource, r#"{"uri":"a:b"}"#), FORBIDDEN);

    let origin = Origin::named("bob");
    let unlisted = Target::Tool { name: "get_price", arguments: b"", listing: None };
    assert_eq!(shop.policy.decide(Principal::new(&origin, &shop.config.callers), &unlisted, None), Decision::Deferred);
}

#[test]
fn a_condition_grants_only_when_it_is_true() {
    let shop = Shop::new(json!([{"callers": ["*"], "when": "tool != 'refund' || args.amount <= 100"}]));
    for allowed in ["100", "99.5", "-3", "1e2"] {
        assert_eq!(shop.call("bob", "refund", &format!(r#"{{"amount":{allowed}}}"#)), None, "{allowed}");
    }
    for refused in ["101", "100.01", "1e300", "18446744073709551615", "99999999999999999999999", "\"5\"", "null", "[1]"]
    {
        assert_eq!(shop.call("bob", "refund", &format!(r#"{{"amount":{refused}}}"#)), FORBIDDEN, "{refused}");
    }
    assert_eq!(shop.call("bob", "refund", ""), FORBIDDEN);
    assert_eq!(shop.call("bob", "get_price", ""), None);

    for no_flag in ["1", "'true'", "args", "1 / 0 == 0", "nothing(1)"] {
        assert_eq!(Shop::new(json!([{"callers": ["*"], "when": no_flag}])).call("bob", "refund", "{}"), FORBIDDEN);
    }
}

#[test]
fn a_condition_sees_every_variable_and_a_list_shows_what_some_arguments_could_pass() {
    let when = "caller.matches('^a') && 'ops' in groups && annotations.readOnlyHint == true && args.n.all(n, n > 0)";
    let shop = Shop::new(json!([{"callers": ["*"], "when": when}, {"callers": ["bob"], "when": "tool == 'refund'"}]));
    assert_eq!(shop.call("ann", "get_price", r#"{"n":[1,2]}"#), None);
    assert_eq!(shop.call("ann", "get_price", r#"{"n":[1,0]}"#), FORBIDDEN);
    assert!(shop.shown("ann").contains(&"get_price") && !shop.shown("ann").contains(&"get_cart"));
    assert_eq!(shop.shown("bob"), ["refund"]);
    assert_eq!(shop.shown("al"), [""; 0]);
}

#[test]
fn arguments_that_a_bundle_could_read_otherwise_are_refused_where_a_condition_reads_them() {
    let shop = Shop::new(json!([
        {"callers": ["ann"]},
        {"callers": ["*"], "when": "!has(args.amount) || args.amount <= 100"},
    ]));
    for ambiguous in [
        r#"{"amount":1000,"amount":1}"#,
        r#"{"amount":1,"\u0061mount":1000}"#,
        r#"{"amount":1,"AMOUNT":1000}"#,
        r#"{"Amount":1000}"#,
        r#"{"itemſ":[]}"#,
        r#"{"x":[{"y":{"a":1,"A":2}}]}"#,
        r#"{"items":[{"skuId":1},{"parts":[{"skuid":2}]}]}"#,
        r#"{"a":"\ud800"}"#,
        "[]",
    ] {
        assert_eq!(shop.call("bob", "refund", ambiguous), BAD, "{ambiguous}");
        assert_eq!(shop.call("ann", "refund", ambiguous), None);
    }
    assert_eq!(shop.call("bob", "refund", r#"{"items":[{"skuId":1,"Amount":2}],"Other":{"skuid":1}}"#), None);
}

#[test]
fn a_resource_is_granted_by_the_uri_that_the_bundle_will_read() {
    let shop = Shop::new(json!([{"callers": ["*"], "resources": ["file:///docs/*"], "prompts": ["greet"]}]));
    let read = |uri: &str| shop.method(Method::ReadResource, &json!({"uri": uri}).to_string());
    assert_eq!([read("file:///docs/a/b.md"), read("file:///docs/a..b")], [None; 2]);
    for outside in ["/etc/x", "docs/../x", "docs/%2e%2E/x", "docs/%252e%252e/x", "docs/..\\x", "docs/.\t./x", "docs/.."]
    {
        assert_eq!(read(&format!("file:///{outside}")), FORBIDDEN, "{outside}");
    }

    for (method, params, expected) in [
        (Method::ReadResource, r#"{"uri":"file:///docs/a","URI":"file:///x"}"#, BAD),
        (Method::ReadResource, r#"{"URI":"file:///x"}"#, BAD),
        (Method::GetPrompt, r#"{"name":"greet"}"#, None),
        (Method::GetPrompt, r#"{"name":"other"}"#, FORBIDDEN),
        (Method::Complete, r#"{"ref":{"type":"ref/prompt","name":"greet"}}"#, None),
        (Method::Complete, r#"{"ref":{"type":"ref/resource","uri":"file:///{path}"}}"#, FORBIDDEN),
        (Method::Complete, r#"{"ref":{"type":"ref/prompt","name":"greet","uri":"file:///{path}"}}"#, BAD),
        (Method::ListTasks, "", FORBIDDEN),
    ] {
        assert_eq!(shop.method(method, params), expected, "{params}");
    }
    assert_eq!(shop.call("bob", "refund", ""), FORBIDDEN);
}

#[test]
fn a_page_keeps_its_cursor_and_the_entries_that_could_be_granted() {
    let shop = Shop::new(json!([{"callers": ["*"], "resources": ["note://team/*"]}]));
    let origin = Origin::named("bob");
    let filter = |method, page: Value| -> Value {
        let principal = Principal::new(&origin, &shop.config.callers);
        serde_json::from_str(&shop.policy.filter_page(principal, method, &page.to_string()).unwrap()).unwrap()
    };

    let page = json!({"resources": [{"uri": "note://team/a"}, {"uri": "note://boss"}, 7], "nextCursor": "2"});
    assert_eq!(
        filter(Method::ListResources, page),
        json!({"resources": [{"uri": "note://team/a"}], "nextCursor": "2"})
    );

    let templates = ["note://{a}{b}", "note://team/{id}", "note://boss/{id}", "file:///{path}"];
    let templates = templates.map(|template| json!({"uriTemplate": template}));
    let shown = filter(Method::ListTemplates, json!({"resourceTemplates": templates}));
    assert_eq!(shown["resourceTemplates"], json!(templates[..2]));
}

#[test]
fn a_rate_counts_each_caller_alone_says_when_to_return_and_outlives_a_reload() {
    let mut shop = Shop::new(json!([{"callers": ["*"], "rate": "2/1m"}]));
    assert_eq!([shop.call("ann", "a", ""), shop.call("ann", "b", ""), shop.call("bob", "a", "")], [None; 3]);

    shop.policy = Policy::new("shop", &shop.config.access["shop"], Some(&shop.policy)).unwrap();
    let Decision::Refused(refused) = shop.decide(&Origin::named("ann"), "a", "") else { panic!() };
    assert_eq!((refused.kind, refused.retry_after), (ErrorKind::Busy, Some(Duration::from_secs(30))));

    shop.now += Duration::from_secs(30);
    assert_eq!([shop.call("ann", "a", ""), shop.call("ann", "a", "")], [None, Some(ErrorKind::Busy)]);
}

fn any_json() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        prop_oneof![any::<i64>(), Just(i64::MIN), -2..3i64].prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        ".{0,4}".prop_map(Value::from),
    ];
    scalar.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("[abAB]", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn in_any_span_a_caller_gets_its_burst_and_its_rate_and_no_more(pauses in prop::collection::vec(0..300u64, 1..80)) {
        let mut shop = Shop::new(json!([{"callers": ["*"], "rate": "5/1s"}]));
        let mut granted = Vec::new();
        for pause in pauses {
            shop.now += Duration::from_millis(pause);
            if let Decision::Refused(refused) = shop.decide(&Origin::named("ann"), "a", "") {
                shop.now += refused.retry_after.unwrap();
                prop_assert_eq!(shop.call("ann", "a", ""), None);
            }
            granted.push(shop.now);
        }

        for (index, first) in granted.iter().enumerate() {
            let earned = (shop.now - *first).as_millis() as usize / 200;
            prop_assert!(granted.len() - index <= 5 + earned);
        }
    }

    /// A panic in CEL would end the node, and callers choose the values.
    #[test]
    fn no_arguments_make_a_condition_panic(a in any_json(), b in any_json()) {
        static SHOP: std::sync::LazyLock<Shop> = std::sync::LazyLock::new(|| {
            let operators = ["+", "-", "*", "/", "%", "<", "==", "in"].map(|operator| format!("args.a {operator} args.b"));
            let functions = ["int", "uint", "double", "string", "size", "-", "!"].map(|name| format!("{name}(args.a)"));
            let methods = ["contains", "startsWith", "matches"].map(|name| format!("args.a.{name}(args.b)"));
            let others = ["args.a[args.b]", "args.a.exists(x, x == args.b)", "{args.a: 1}"].map(String::from);
            let all = operators.into_iter().chain(functions).chain(methods).chain(others);
            Shop::new(all.map(|value| json!({"callers": ["*"], "when": format!("({value}) == b'never'")})).collect())
        });
        let arguments = json!({"a": a, "b": b}).to_string();
        prop_assert!(SHOP.call("ann", "refund", &arguments).is_some());
    }
}

#[test]
fn bad_arguments_do_not_tell_of_a_hidden_tool() {
    let shop = Shop::new(json!([{"callers": ["*"], "when": "caller == 'ann' && args.amount < 5"}]));
    assert!(shop.shown("bob").is_empty());
    assert_eq!(shop.call("ann", "refund", r#"{"Amount": 1}"#), BAD);
    assert_eq!(shop.call("bob", "refund", r#"{"Amount": 1}"#), FORBIDDEN);
}

#[test]
fn the_more_loops_a_condition_nests_the_shorter_an_array_may_be() {
    for (when, most) in [
        ("args.a.all(x, x in [0, 1])", 20_000),
        ("args.a.filter(x, x == 0).all(x, x < 1)", 20_000),
        ("args.a.map(x, x + 1).size() > 0", 20_000),
        ("args.a.all(x, args.a.all(y, x == y))", 141),
        ("args.a.all(x, x in args.a)", 141),
    ] {
        let shop = Shop::new(json!([{"callers": ["*"], "when": when}]));
        let call = |length| shop.call("ann", "refund", &json!({"a": vec![0; length]}).to_string());
        assert_eq!((call(most), call(most + 1)), (None, BAD), "{when}");
    }

    let shop = Shop::new(json!([{"callers": ["*"], "when": "size(args.a) > 0"}]));
    assert_eq!(shop.call("ann", "refund", &json!({"a": vec![0; 30_000]}).to_string()), None);
}
