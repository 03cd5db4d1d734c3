//! The heap and the registration cache behind rdmalloc.
