//! `mesh-bench [PART…]` prints the project's figures as Markdown. It runs the programs beside it, and `nats-server` from
//! `PATH`, on loopback. A wrong, failed or missing reply ends the run.

mod console;
mod floor;
mod gateway;
mod lazy;
mod load;
mod probation;
mod remote;
mod rig;
mod scale;
mod search;
mod team;
mod traces;

type Part = (&'static str, fn(&rig::Rig));

const PARTS: [Part; 17] = [
    ("floor", floor::compare),
    ("growth", floor::growth),
    ("gateway", gateway::run),
    ("search", search::run),
    ("remote", remote::run),
    ("names", team::names),
    ("callers", team::callers),
    ("probation", probation::run),
    ("traces", traces::run),
    ("modules", scale::modules),
    ("lazy", lazy::run),
    ("console", console::run),
    ("replicas", scale::replicas),
    ("crashes", scale::crashes),
    ("flood", scale::flood),
    ("events", scale::events),
    ("python", scale::python),
];

fn main() {
    let asked: Vec<_> = std::env::args().skip(1).collect();
    let names = PARTS.map(|(name, _)| name);
    assert!(asked.iter().all(|name| names.contains(&name.as_str())), "the parts are {names:?}");
    let rig = rig::Rig::start();
    for (name, run) in PARTS.iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|asked| asked == name)) {
        println!("\n## {name}\n");
        run(&rig);
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
