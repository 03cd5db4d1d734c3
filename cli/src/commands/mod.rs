//! One module for each command.

pub mod demo;
pub mod doctor;
pub mod manual;
pub mod report;
pub mod run;
