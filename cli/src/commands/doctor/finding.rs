//! One line of the doctor's report.

use crate::problem::Problem;
use crate::terminal::{BAD, BOLD, DOUBTFUL, GOOD, printable, wrapped};
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Something that only some programs need is missing.
    Note,
    Problem,
    /// A transfer or a check failed. Only this changes the exit status.
    Failed,
}

#[derive(Serialize)]
pub struct Finding {
    pub topic: &'static str,
    pub status: Status,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
    /// A line to paste into a shell, which is never wrapped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub figures: Value,
}

impl Finding {
    pub fn ok(topic: &'static str, text: impl Into<String>) -> Self {
        Self { topic, status: Status::Ok, text: text.into(), cure: None, command: None, figures: Value::Null }
    }

    pub fn of_problem(topic: &'static str, status: Status, problem: Problem) -> Self {
        Self::ok(topic, problem.cause).but(status, problem.cure)
    }

    pub fn of_outcome(topic: &'static str, outcome: anyhow::Result<String>) -> Self {
        match outcome {
            Ok(text) => Self::ok(topic, text),
            Err(error) => Self { status: Status::Failed, ..Self::ok(topic, format!("{error:#}")) },
        }
    }

    pub fn but(self, status: Status, cure: impl Into<String>) -> Self {
        Self { status, cure: Some(cure.into()), ..self }
    }

    pub fn with(self, figures: Value) -> Self {
        Self { figures, ..self }
    }

    pub fn print(&self) {
        const INDENT: usize = 22;
        let (style, word) = match self.status {
            Status::Ok => (GOOD, "ok"),
            Status::Note => (DOUBTFUL, "note"),
            Status::Problem => (BAD, "problem"),
            Status::Failed => (BAD, "FAILED"),
        };
        anstream::println!("{style}{word:9}{style:#}{BOLD}{:13}{BOLD:#}{}", self.topic, wrapped(&self.text, INDENT));
        if let Some(command) = &self.command {
            anstream::println!("\n  {BOLD}{}{BOLD:#}", printable(command));
        }
        if let Some(cure) = &self.cure {
            anstream::println!("{:INDENT$}{}", "", wrapped(&format!("Cure: {cure}"), INDENT));
        }
    }
}
