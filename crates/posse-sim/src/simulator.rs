use std::fmt;
use std::path::Path;
use std::time::Duration;

use posse::plugin::Registry;
use posse::{Change, Comparison, Config, Forecast, Invalid, Outcome, Posse, Time, Usage, UsageQuery, WhatIf};
use posse_input::{Document, Source};

use crate::page::Sampler;
use crate::report::Explained;
use crate::run::Run;
use crate::scenario::load;
use crate::{Error, Report, Scenario};

type Progress = Box<dyn Fn(usize, usize) + Send + Sync>;

/// Loads scenarios and runs them.
#[derive(Default)]
#[must_use]
pub struct Simulator {
    registry: Registry,
    config: Option<Config>,
    threads: Option<usize>,
    forecasts: bool,
    progress: Option<Progress>,
}

impl Simulator {
    /// A simulator with the built-in plugins only.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds plugins that configurations may name.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: self.registry.merge(registry), ..self }
    }

    /// Uses this configuration in place of each scenario's own.
    pub fn config(self, config: Config) -> Self {
        Self { config: Some(config), ..self }
    }

    /// Reads that configuration from a file. Add the registry first.
    ///
    /// # Errors
    /// Names the line, key, value and cause.
    pub fn config_file(self, path: &Path) -> Result<Self, Error> {
        let document = Document::toml(Source::read(path)?);
        let config: Config = document.decode()?;
        match Posse::builder().config(config.clone()).registry(self.registry.clone()).check() {
            Err(posse::Error::Config(invalid)) => Err(document.locate(&invalid).into()),
            other => Ok(other.map(|()| self.config(config))?),
        }
    }

    /// Overrides the configuration's `threads`. The result does not depend on it.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Gives each report a [`forecast`](Report::forecast) from its last instant.
    pub fn forecast(self) -> Self {
        Self { forecasts: true, ..self }
    }

    /// Reports, after each instant, how many gangs have arrived and how many there are.
    pub fn on_progress(self, progress: impl Fn(usize, usize) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Box::new(progress)), ..self }
    }

    /// Reads a scenario: JSON if its name ends in `.json`, and otherwise TOML.
    ///
    /// # Errors
    /// Names the line, key, value and cause.
    pub fn scenario(&self, path: &Path) -> Result<Scenario, Error> {
        load(&posse_wire::read_document(path)?, self.config.clone(), &self.registry)
    }

    /// Reads a scenario from TOML text.
    ///
    /// # Errors
    /// As for [`Simulator::scenario`].
    pub fn scenario_from_toml(&self, text: &str) -> Result<Scenario, Error> {
        let document = Document::toml(Source::new("scenario", text)).suggesting_json();
        load(&document, self.config.clone(), &self.registry)
    }

    /// Reads a scenario from JSON text.
    ///
    /// # Errors
    /// As for [`Simulator::scenario`].
    pub fn scenario_from_json(&self, text: &str) -> Result<Scenario, Error> {
        load(&Document::json(Source::new("scenario", text)), self.config.clone(), &self.registry)
    }

    /// Runs a scenario to its end.
    ///
    /// # Errors
    /// If the runtime cannot start, or stops.
    pub fn run(&self, scenario: &Scenario) -> Result<Report, Error> {
        self.run_sampling(scenario, None)
    }

    /// Runs a scenario to its end, and also says what its gangs used, lost and waited.
    ///
    /// # Errors
    /// As for [`Simulator::run`].
    pub fn run_with_usage(&self, scenario: &Scenario, query: UsageQuery) -> Result<(Report, Usage), Error> {
        self.builder(scenario).keep_usage(Duration::MAX).run_with(|posse| {
            let report = self.play(scenario, posse, None, None)?.finish()?;
            posse.apply([Change::pause(), Change::advance_clock(report.end)]).wait()?;
            Ok((report, posse.usage(query).wait()?))
        })?
    }

    /// Runs a scenario to its end, with a forecast at the first instant of each period of this length.
    ///
    /// # Errors
    /// As for [`Simulator::run`].
    pub fn run_with_forecasts(
        &self,
        scenario: &Scenario,
        every: Duration,
    ) -> Result<(Report, Vec<Forecast>), Error> {
        self.with_runtime(scenario, |posse| {
            let (mut run, mut forecasts) = (Run::new(scenario, posse)?, Vec::<Forecast>::new());
            let period = |time: Time| u128::from(time.as_millis()) / every.as_millis().max(1);
            while let Some(now) = run.next_instant() {
                run.instant(now, None)?;
                if forecasts.last().is_none_or(|last| period(last.time) < period(now)) {
                    forecasts.push(run.forecast(now)?);
                }
            }
            Ok((run.finish()?, forecasts))
        })
    }

    /// Says why a gang waits at the end of a scenario. For one that does not, shows the room that it chose from.
    ///
    /// # Errors
    /// As for [`Simulator::run`], and if no such gang has arrived by the end.
    pub fn explain(&self, scenario: &Scenario, gang: &str) -> Result<Explained, Error> {
        let (report, at_end) = self.with_runtime(scenario, |posse| {
            let run = self.play(scenario, posse, None, None)?;
            let is_waiting = posse.status(gang).is_ok_and(|status| status.is_waiting);
            let forecast = if is_waiting {
                run.forecast(scenario.until.unwrap_or_default())?
            } else {
                Forecast::default()
            };
            let report = run.finish()?;
            let is_live = report.gang(gang).is_some_and(|gang| !gang.state.has_ended());
            let explanation = is_live.then(|| posse.explain_without_forecast(gang).wait()).transpose()?;
            let explanation = explanation.map(|explanation| explanation.with_forecast(gang, &forecast));
            Ok((report, explanation.filter(|explanation| matches!(explanation.outcome, Outcome::Waits(_)))))
        })?;
        let Some(found) = report.gang(gang) else {
            let mut batches = scenario.jobs.iter();
            return Err(
                match batches
                    .find(|batch| batch.names(batch.template.gang.info().name()).any(|name| name == gang))
                {
                    Some(_) => {
                        Invalid::new(format!("the gang `{gang}` has not arrived by the last instant")).into()
                    }
                    None => Invalid::unknown("gang", gang, report.gangs.iter().map(|gang| &gang.name)).into(),
                },
            );
        };
        let (table_time, explanation) = match (at_end, found.started) {
            (None, Some(started)) => {
                let before = |posse: &Posse| {
                    self.play(scenario, posse, Some(started), None)
                        .and_then(|_| Ok(posse.explain_without_forecast(gang).wait()?))
                };
                (Some(started), Some(self.with_runtime(scenario, before)?))
            }
            (at_end, _) => (None, at_end),
        };
        Ok(Explained::new(&report, found, table_time, explanation))
    }

    /// Runs a scenario to its `until`, or else to its last arrival or event, and asks a what-if there.
    ///
    /// # Errors
    /// As for [`Simulator::run`] and [`Posse::what_if`].
    pub fn what_if(&self, scenario: &Scenario, question: WhatIf) -> Result<Comparison, Error> {
        let now = scenario.present();
        let scenario = scenario.clone().until(now - Time::ZERO);
        self.with_runtime(&scenario, |posse| {
            self.play(&scenario, posse, None, None)?;
            posse.apply([Change::pause(), Change::advance_clock(now)]).wait()?;
            Ok(posse.what_if(question).wait()?)
        })
    }

    pub(crate) fn run_sampling(
        &self,
        scenario: &Scenario,
        sampler: Option<&mut Sampler>,
    ) -> Result<Report, Error> {
        self.with_runtime(scenario, |posse| {
            let run = self.play(scenario, posse, None, sampler)?;
            let forecast =
                self.forecasts.then(|| run.forecast(scenario.until.unwrap_or_default())).transpose()?;
            Ok(Report { forecast, ..run.finish()? })
        })
    }

    pub(crate) fn config_or_default(&self) -> Config {
        self.config.clone().unwrap_or_default()
    }

    fn with_runtime<T: Send>(
        &self,
        scenario: &Scenario,
        work: impl FnOnce(&Posse) -> Result<T, Error> + Send,
    ) -> Result<T, Error> {
        self.builder(scenario).run_with(work)?
    }

    fn builder(&self, scenario: &Scenario) -> posse::Builder {
        let builder = Posse::builder().config(scenario.config.clone()).registry(self.registry.clone());
        self.threads
            .into_iter()
            .fold(builder, posse::Builder::threads)
            .manual_clock()
            .event_buffer(usize::MAX)
    }

    /// With `pause_at`, stops at that instant, after its changes and before its placements.
    fn play<'a>(
        &self,
        scenario: &'a Scenario,
        posse: &'a Posse,
        pause_at: Option<Time>,
        mut sampler: Option<&mut Sampler>,
    ) -> Result<Run<'a>, Error> {
        let mut run = Run::new(scenario, posse)?;
        let gangs = scenario.jobs.iter().map(|batch| batch.len()).sum();
        while let Some(now) = run.next_instant() {
            let is_last = pause_at == Some(now);
            run.instant(now, is_last.then(Change::pause))?;
            if let Some(sampler) = &mut sampler {
                sampler.after_instant(now, run.next_instant(), run.recorder(), posse)?;
            }
            self.progress.iter().for_each(|progress| progress(run.arrived(), gangs));
            if is_last {
                break;
            }
        }
        Ok(run)
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").field("registry", &self.registry).finish_non_exhaustive()
    }
}
