//! Evaluates a rule's `when`.

use crate::arguments;
use cel::common::types::CelString;
use cel::{Context, Env, Value};
use mesh_config::Condition;
use mesh_mcp::Tool;
use std::sync::{Arc, LazyLock};

/// CEL's functions, which take far longer to gather than a condition does to evaluate.
static LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// How often a condition's innermost loop may run for one call. It runs on the thread that serves every call.
const MOST_STEPS: f64 = 20_000.0;

/// A condition, and which variables it reads. Only those are made for it.
pub(crate) struct When {
    condition: Condition,
    reads_caller: bool,
    reads_groups: bool,
    reads_tool: bool,
    pub(crate) reads_args: bool,
    pub(crate) reads_annotations: bool,
}

/// What a condition is evaluated on.
pub(crate) struct Facts<'a> {
    pub(crate) caller: &'a str,
    pub(crate) groups: [&'a [String]; 2],
    /// Empty for a resource or a prompt.
    pub(crate) tool: &'a str,
    pub(crate) listed: Option<&'a Tool>,
    /// `None` leaves `args` unknown, so that only what does not depend on it has a value.
    pub(crate) args: Option<arguments::Value<'a>>,
}

impl When {
    pub(crate) fn new(condition: &Condition) -> Self {
        let references = condition.program.references();
        Self {
            reads_caller: references.has_variable("caller"),
            reads_groups: references.has_variable("groups"),
            reads_tool: references.has_variable("tool"),
            reads_args: references.has_variable("args"),
            reads_annotations: references.has_variable("annotations"),
            condition: condition.clone(),
        }
    }

    /// Refuses arguments that its loops would take too long over. The error follows "the arguments".
    pub(crate) fn check_size(&self, args: &arguments::Value<'_>) -> Result<(), String> {
        if self.condition.loops == 0 {
            return Ok(());
        }

        let most = MOST_STEPS.powf(f64::from(self.condition.loops).recip()) as usize;
        if args.widest() > most {
            return Err(format!("cannot be judged: an array or object has more than {most} members"));
        }
        Ok(())
    }

    /// The error says why it has no value.
    pub(crate) fn evaluate(&self, facts: Facts<'_>) -> Result<bool, String> {
        let mut context = Context::with_env(LIBRARY.clone());
        if self.reads_caller {
            context.add_variable_as_val("caller", Box::new(CelString::from(facts.caller)));
        }
        if self.reads_groups {
            context.add_variable_from_value("groups", facts.groups.concat());
        }
        if self.reads_tool {
            context.add_variable_as_val("tool", Box::new(CelString::from(facts.tool)));
        }
        if let Some(args) = facts.args {
            context.add_variable_as_val("args", args.into_cel());
        }
        if self.reads_annotations {
            let annotations = facts.listed.and_then(|tool| tool.annotations.as_deref());
            let annotations = arguments::read(annotations.map_or("", |raw| raw.get()).as_bytes(), None);
            let annotations = annotations.map_err(|why| format!("the annotations {why}"))?;
            context.add_variable_as_val("annotations", annotations.into_cel());
        }

        match self.condition.program.execute(&context) {
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(other) => Err(format!("its value is of type {}, not true or false", other.type_of())),
            Err(error) => Err(error.to_string()),
        }
    }
}
