//! The gate runs the code that will serve, and passes no change that it did not run.

use crate::{assert_says, site};
use mesh_testkit::{Bus, Node, Site, json, puppet};

const REFUSED: [&str; 2] = ["rejected by verify: blocked", "cannot test that change"];

/// A site whose scenario has this `[bundle]`, and passes only a version with the tool `right`.
fn with_scenario(bus: &Bus, bundle: &str) -> Site {
    let site = site().on(bus);
    scenario(&site, bundle);
    site
}

fn scenario(site: &Site, bundle: &str) {
    site.write("scenario.toml", format!("[bundle]\n{bundle}\n[[steps]]\ncall = 'right'"));
}

fn shop(keys: &str) -> String {
    format!("[modules.shop]\nverify = 'scenario.toml'\n{keys}\n")
}

fn python_module(site: &Site, file: &str, tool: &str) {
    site.write(file, format!("import os\nos.execv({0:?}, [{0:?}, '--tool', {tool:?}])\n", puppet()));
}

/// `./run IMAGE DATA` stands for `docker run`: no rule can tell that its first argument is the code.
fn install_runner(site: &Site) {
    site.executable("run", "#!/bin/sh\necho \"$2\" >> opened\nexec \"./$1\"\n");
    site.install("good", &["--tool", "right"]);
    site.install("better", &["--tool", "right", "--version", "2"]);
    site.install("bad", &[]);
}

fn runner(image: &str, data: &str) -> String {
    format!("command = './run'\nargs = ['{image}', '{data}']")
}

async fn reload_fails(node: &Node, toml: &str, words: &[&str]) {
    node.site.configure(toml);
    let reload = node.site.cli(&["reload"]).await;
    reload.failed(1);
    assert_says(&reload.stdout, words);
    node.call("shop.right", json!({})).await.ok();
}

#[tokio::test]
async fn the_python_module_that_will_serve_is_the_one_that_is_run() {
    let bus = Bus::start().await;
    let python = |module: &str| format!("command = 'python3'\nargs = ['-m', '{module}']");
    let site = with_scenario(&bus, &python("good"));
    for (file, tool) in [("good.py", "right"), ("better.py", "right"), ("bad.py", "wrong")] {
        python_module(&site, file, tool);
    }

    let node = site.serve(&shop(&python("bad"))).await;
    assert_says(node.call("shop.who", json!({})).await.failure("unavailable"), &["rejected by verify: failed"]);
    site.configure(&shop(&python("good")));
    site.cli(&["reload"]).await.ok();

    reload_fails(&node, &shop(&python("bad")), &["rejected by verify: failed"]).await;
    site.configure(&shop(&python("better")));
    site.cli(&["reload"]).await.ok();
}

#[tokio::test]
async fn the_folder_and_the_variables_by_which_python_finds_it_are_the_modules_too() {
    let bus = Bus::start().await;
    let python = "command = 'python3'\nargs = ['-m', 'app']\n";
    let site = with_scenario(&bus, python);
    python_module(&site, "good/app.py", "right");
    python_module(&site, "bad/app.py", "wrong");

    let node = site.serve(&shop(&format!("{python}cwd = 'good'"))).await;
    reload_fails(&node, &shop(&format!("{python}cwd = 'bad'")), &["rejected by verify: failed"]).await;

    let by_variable = shop(&format!("{python}env_file = 'shop.env'"));
    site.write("shop.env", "PYTHONPATH=good");
    site.configure(&by_variable);
    site.cli(&["reload"]).await.ok();
    site.write("shop.env", "PYTHONPATH=bad");
    assert_says(site.cli(&["restart", "shop"]).await.failed(1), &["rejected by verify: failed"]);

    scenario(&site, &format!("{python}env = {{ PYTHONPATH = 'good' }}"));
    assert_says(site.cli(&["restart", "shop"]).await.failed(1), &["`PYTHONPATH` has changed", REFUSED[1]]);
}

#[tokio::test]
async fn a_change_to_arguments_that_the_scenario_replaces_is_refused_also_after_a_restart_of_the_node() {
    let bus = Bus::start().await;
    let site = with_scenario(&bus, &runner("good", "${ROOT}/test.db"));
    install_runner(&site);
    let node = site.serve(&shop(&runner("good", "real.db"))).await;
    node.serve.await_log("the module's own were not tested").await;

    reload_fails(&node, &shop(&runner("bad", "real.db")), &["`args` has changed", REFUSED[0], REFUSED[1]]).await;
    node.stop().await;
    let node = site.serve(&shop(&runner("bad", "real.db"))).await;
    node.call("shop.right", json!({})).await.ok();
    assert_says(node.entry("shop").await["error"].as_str().unwrap(), &REFUSED);

    // Once the scenario has the new argument too, the change is run, and the run still keeps off the real data.
    scenario(&site, &runner("better", "${ROOT}/test.db"));
    site.configure(&shop(&runner("better", "real.db")));
    site.cli(&["reload"]).await.ok();
    let opened = std::fs::read_to_string(site.path("opened")).unwrap();
    let opened: Vec<_> = opened.lines().map(|path| path.rsplit('/').next().unwrap()).collect();
    assert_eq!(opened, ["test.db", "real.db", "real.db", "test.db", "real.db"]);
}

#[tokio::test]
async fn a_reload_without_verify_takes_such_a_change_untested() {
    let bus = Bus::start().await;
    let site = with_scenario(&bus, &runner("good", "test.db"));
    install_runner(&site);
    let node = site.serve(&shop(&runner("good", "real.db"))).await;

    let moved = runner("good", "moved.db");
    reload_fails(&node, &shop(&moved), &["reload once without `verify`"]).await;
    for toml in [format!("[modules.shop]\n{moved}"), shop(&moved)] {
        site.configure(&toml);
        site.cli(&["reload"]).await.ok();
    }
}

#[tokio::test]
async fn a_new_script_is_run_with_the_scenarios_other_arguments() {
    let bus = Bus::start().await;
    let script = |name: &str, data: &str| format!("command = 'sh'\nargs = ['{name}.sh', '--say', '{data}']");
    let site = with_scenario(&bus, &script("one", "test.db"));
    site.install("one.sh", &["--tool", "right"]);
    site.install("two.sh", &[]);
    let node = site.serve(&shop(&script("one", "real.db"))).await;

    reload_fails(&node, &shop(&script("two", "real.db")), &["rejected by verify: failed"]).await;

    site.executable("two.sh", format!("#!/bin/sh\necho \"$2\" >> opened\nexec '{}' --tool right\n", puppet()));
    site.cli(&["reload"]).await.ok();
    assert_eq!(std::fs::read_to_string(site.path("opened")).unwrap(), "test.db\nreal.db\n");
}

#[tokio::test]
async fn a_change_to_a_watched_file_that_only_the_modules_arguments_name_is_refused() {
    let bus = Bus::start().await;
    let site = with_scenario(&bus, &runner("good", "db"));
    install_runner(&site);
    let node = site.serve(&shop(&format!("{}\nwatch = ['better']", runner("better", "db")))).await;

    site.install("better", &["--version", "wrong"]);
    let entry = node.await_entry("shop", "has refused it", |entry| entry["error"].is_string()).await;
    assert_says(entry["error"].to_string(), &["a watched file in the module's `args[0]` has changed"]);
    node.call("shop.right", json!({})).await.ok();
}

#[tokio::test]
async fn a_change_to_watched_code_on_a_path_that_the_scenario_replaces_is_refused() {
    let bus = Bus::start().await;
    let python = "command = 'python3'\nargs = ['-m', 'app']\n";
    for (replace, key) in [("env.PYTHONPATH", "PYTHONPATH"), ("cwd", "cwd")] {
        let site = with_scenario(&bus, &format!("{python}{replace} = 'checkout'"));
        python_module(&site, "checkout/app.py", "right");
        python_module(&site, "live/app.py", "right");
        let node = site.serve(&shop(&format!("{python}{replace} = 'checkout/../live'\nwatch = ['live']"))).await;

        python_module(&site, "live/app.py", "wrong");
        let entry = node.await_entry("shop", "has refused it", |entry| entry["error"].is_string()).await;
        assert_says(entry["error"].to_string(), &[&format!("a watched file in the module's `{key}` has changed")]);
        node.call("shop.right", json!({})).await.ok();
        node.stop().await;
    }
}

#[tokio::test]
async fn data_outside_the_watched_folder_is_no_part_of_a_version() {
    let bus = Bus::start().await;
    let site = with_scenario(&bus, "command = './code/run'\nargs = ['test']");
    site.executable("code/run", format!("#!/bin/sh\nexec '{}' --tool right\n", puppet()));
    site.write("data/rows", "1");
    let node = site.serve(&shop("command = './code/run'\nargs = ['code/../data']\nwatch = ['code']")).await;

    site.write("data/rows", "2");
    site.executable("code/run", format!("#!/bin/sh\nexec '{}' --tool right --version 2\n", puppet()));
    node.await_entry("shop", "has the new version", |entry| entry["version"] == "2").await;
}

#[tokio::test]
async fn a_folder_that_the_scenario_names_is_where_it_runs() {
    let bus = Bus::start().await;
    let python = |module: &str| format!("command = 'python3'\nargs = ['-m', '{module}']\n");
    let site = with_scenario(&bus, &(python("good") + "cwd = 'test'"));
    for module in ["good", "better"] {
        python_module(&site, &format!("lib/{module}.py"), "right");
        let code = std::fs::read_to_string(site.path(&format!("lib/{module}.py"))).unwrap();
        site.write(&format!("lib/{module}.py"), format!("with open('opened', 'a') as f: f.write('{module} ')\n{code}"));
    }
    site.write("test/opened", "");
    site.write("live/opened", "");

    let toml = |module| shop(&format!("{}cwd = 'live'\nenv.PYTHONPATH = '{}'", python(module), site.path("lib")));
    let _node = site.serve(&toml("good")).await;
    site.configure(&toml("better"));
    site.cli(&["reload"]).await.ok();
    for folder in ["test", "live"] {
        assert_eq!(std::fs::read_to_string(site.path(&format!("{folder}/opened"))).unwrap(), "good better ");
    }
}

#[tokio::test]
async fn only_a_version_that_served_without_verify_is_what_the_next_is_compared_with() {
    let bus = Bus::start().await;
    let site = with_scenario(&bus, &runner("good", "test.db"));
    install_runner(&site);
    let node = site.serve(&shop(&runner("good", "real.db"))).await;

    let absent = runner("absent", "real.db");
    reload_fails(&node, &format!("[modules.shop]\n{absent}"), &["exited"]).await;
    reload_fails(&node, &shop(&absent), &REFUSED).await;

    let moved = runner("good", "moved.db");
    site.configure(&format!("[modules.shop]\n{moved}"));
    site.cli(&["reload"]).await.ok();
    node.stop().await;
    site.serve(&shop(&moved)).await.call("shop.right", json!({})).await.ok();
}

#[tokio::test]
async fn a_lazy_module_that_was_never_launched_has_a_version_to_compare_with() {
    let bus = Bus::start().await;
    let site = with_scenario(&bus, &runner("good", "test.db"));
    install_runner(&site);
    let lazy = format!("[modules.shop]\nstart = 'lazy'\n{}", runner("good", "real.db"));
    site.serve(&lazy).await.stop().await;

    let node = site.serve(&lazy).await;
    assert_eq!(node.entry("shop").await["launches"], 0);
    reload_fails(&node, &shop(&runner("bad", "real.db")), &REFUSED).await;
}

#[tokio::test]
async fn the_value_of_a_variable_in_the_arguments_is_part_of_the_version() {
    let bus = Bus::start().await;
    let site = with_scenario(&bus, "");
    install_runner(&site);
    let toml = shop(&runner("${IMAGE}", "db"));

    let node = site.clone().env("IMAGE", "good").serve(&toml).await;
    node.call("shop.right", json!({})).await.ok();
    node.stop().await;

    let node = site.env("IMAGE", "bad").serve(&toml).await;
    node.call("shop.right", json!({})).await.ok();
    assert_says(node.entry("shop").await["error"].to_string(), &["rejected by verify: failed"]);
}

#[tokio::test]
async fn an_accepted_version_stays_so_after_a_later_one_passed_and_could_not_start() {
    let bus = Bus::start().await;
    let site = with_scenario(&bus, "");
    site.executable("shop", format!("#!/bin/sh\n[ -z \"$BROKEN\" ] && exec '{}' --tool right\n", puppet()));
    let node = site.serve(&shop("command = './shop'")).await;
    reload_fails(&node, &shop("command = './shop'\nenv = { BROKEN = '1' }"), &["exited"]).await;

    site.write("scenario.toml", "[[steps]]\ncall = 'never_listed'");
    node.call("shop.crash", json!({})).await.failure("exited");
    node.call("shop.right", json!({})).await.ok();
}
