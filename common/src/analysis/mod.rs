//! Questions about rules that no single plan answers: whether they clash, block each other, or keep pods off.

pub mod conflict;
pub mod deadlock;
pub mod preview;
pub mod toleration;
