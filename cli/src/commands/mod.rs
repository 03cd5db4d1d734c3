//! One module for each command.

pub mod manual;
pub mod report;
pub mod run;
