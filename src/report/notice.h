#pragma once

#include <string>
#include <string_view>

namespace cushadow::report {

// Prints a warning that does not fail the run, once for each distinct text. Thread-safe.
void Notice(std::string_view text);

// Prints an answer to the user.
void Note(std::string_view text);

// Escapes control characters, so that a name from the program cannot steer a terminal.
std::string Printable(std::string_view text);

}  // namespace cushadow::report
