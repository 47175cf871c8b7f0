//! Evaluates device selectors, once for each expression and kind of device.
//!
//! Devices are of one kind to an expression if they agree on all that it has been seen to read. So a `uuid` does not
//! tell them apart unless the expression looks at it.

mod device;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use cel::{Context, DeclarationError, Env, Program, RuntimeOptions, Value, extensions};
use foldhash::HashMap;
use posse::Name;

pub(super) use device::Facts;
use device::{Fact, Reads};

/// The API server's limit.
const MAX_EXPRESSION_BYTES: usize = 10 << 10;
/// The parser and the evaluator recurse on each operator of a chain. This is enough for the longest expression.
const STACK_BYTES: usize = 256 << 20;
const MAX_ITERATIONS: u64 = 100_000;
const MAX_ERROR_BYTES: usize = 160;
/// Past so many kinds of device, an expression's answers are dropped.
const MAX_ANSWERS: usize = 1 << 16;

static ENV: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    extensions::bindings(&mut env)?;
    extensions::lists(&mut env)?;
    extensions::network(&mut env)?;
    extensions::sets(&mut env)?;
    extensions::strings(&mut env)?;
    extensions::two_var_comprehensions(&mut env)?;
    values::add_to(&mut env)?;
    Ok(Arc::new(env))
});

/// Whether a device is accepted, or why that cannot be said.
pub(super) type Answer = Result<bool, Name>;

pub(super) struct Expression {
    /// Never dropped on the caller's stack, which a deep one could overflow.
    program: Result<Program, Name>,
    reads: Reads,
    answers: HashMap<Vec<Option<Fact>>, Answer>,
}

/// Runs work that compiles, evaluates or drops expressions, on a stack that is deep enough for any.
pub(super) fn on_deep_stack(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        if let Err(error) = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work) {
            tracing::error!("cannot start a thread for device selectors: {error}");
        }
    });
}

impl Expression {
    pub(super) fn compile(text: &str) -> Self {
        let program = guarded(|env| match text.len() {
            ..=MAX_EXPRESSION_BYTES => env
                .compile(text)
                .map_err(|errors| errors.errors.first().map(|first| first.msg.clone()).unwrap_or_default()),
            _ => Err("it is over 10 KiB long".to_owned()),
        });
        Self { program, reads: Reads::default(), answers: HashMap::default() }
    }

    pub(super) fn accepts(&mut self, device: &Facts) -> Answer {
        let program = self.program.as_ref().map_err(Name::clone)?;
        if let Some(known) = self.answers.get(&self.reads.of(device)) {
            return known.clone();
        }
        let (variable, read) = device.variable();
        let answer = guarded(|env| {
            let mut context = Context::with_env(env.clone());
            context.add_variable_as_val("device", variable);
            match program.execute(&context) {
                Ok(Value::Bool(is_accepted)) => Ok(is_accepted),
                Ok(_) => Err("its result is neither true nor false".to_owned()),
                Err(error) => Err(error.to_string()),
            }
        });
        if self.reads.add(&read) || self.answers.len() >= MAX_ANSWERS {
            self.answers.clear();
        }
        self.answers.insert(self.reads.of(device), answer.clone());
        answer
    }
}

/// An expression is a user's text, and must not take the scheduler down.
fn guarded<T>(run: impl FnOnce(&Arc<Env>) -> Result<T, String>) -> Result<T, Name> {
    let outcome = catch_unwind(AssertUnwindSafe(|| run(ENV.as_ref().map_err(ToString::to_string)?)));
    let result = outcome.unwrap_or_else(|_| Err("the CEL interpreter failed".to_owned()));
    result.map_err(|cause| posse_input::printable(&cause, MAX_ERROR_BYTES).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn gpu(uuid: &str, model: &str) -> Facts {
        let device = json!({
            "attributes": { "uuid": { "string": uuid }, "model": { "string": model }, "cuda": { "version": "9.1.0-rc.1" } },
            "capacity": { "memory": { "value": "80Gi" } },
        });
        Facts::of(&"d".into(), &serde_json::from_value(device).unwrap())
    }

    #[test]
    fn devices_that_differ_only_in_what_is_not_read_are_evaluated_once() {
        for (text, evaluations, accepted) in [
            ("device.attributes['d'].model == 'a'", 2, 50),
            ("device.attributes['d'].model == 'a' && device.attributes['d'].uuid == '4'", 100, 1),
            ("device.attributes['d'].exists(key, device.attributes['d'][key] == '5')", 100, 1),
        ] {
            let mut expression = Expression::compile(text);
            let mut count = || {
                let devices = (0..100).map(|at| gpu(&at.to_string(), ["a", "b"][at % 2]));
                devices.filter(|device| expression.accepts(device).unwrap()).count()
            };
            assert_eq!((count(), count()), (accepted, accepted), "{text}");
            assert_eq!(expression.answers.len(), evaluations, "{text}");
        }
    }

    #[test]
    fn quantities_and_versions_have_the_functions_of_kubernetes() {
        for text in [
            "device.capacity['d'].memory.add(quantity('1Gi')).sub(1073741824) == quantity('81920Mi')",
            "sign(quantity('-1.5')) == -1 && !quantity('1500m').isInteger() && quantity('1k').asApproximateFloat() == 1000.0",
            "isQuantity('5Mi') && !isQuantity('five') && !isSemver('v1.2') && isSemver('v1.02', true)",
            "device.attributes['d'].cuda.isLessThan(semver('9.1', true)) && device.attributes['d'].cuda.minor() == 1",
            "size(device.attributes['other']) == 0 && !('other' in device.attributes) && !device.allowMultipleAllocations",
            "device.attributes['d'].model.find('[a-z]+') == 'a' && 'a1b22'.findAll('[0-9]+') == ['1', '22']",
        ] {
            assert_eq!(Expression::compile(text).accepts(&gpu("0", "a")), Ok(true), "{text}");
        }
    }

    #[test]
    fn a_bad_or_costly_expression_is_an_error() {
        let costly = "lists.range(999).all(a, lists.range(999).all(b, lists.range(999).all(c, true)))";
        let (nested, chained) =
            (format!("{}1{}", "(".repeat(5000), ")".repeat(5000)), format!("1{}", "+1".repeat(5000)));
        on_deep_stack(|| {
            for text in
                ["device.attributes['d'].absent == 1", "device.driver", "1 +", "", costly, &nested, &chained]
            {
                assert!(Expression::compile(text).accepts(&gpu("0", "a")).is_err(), "{text}");
            }
        });
    }
}
