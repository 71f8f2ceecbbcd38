// The tree that the parser makes and the evaluator walks. It does not change, so threads can share it.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "libs/jinja/value.hpp"

namespace aprhost::jinja {

struct Expression {
  // The comments give the operands.
  enum class Type : uint8_t {
    kConstant,
    kVariable,
    kList,       // Items.
    kTuple,      // Items.
    kDict,       // Key, value, key, value...
    kAttribute,  // Owner.
    kItem,       // Owner, key.
    kSlice,      // Owner, start, stop, step.
    kCall,       // Function, arguments.
    kFilter,     // Subject, arguments.
    kTest,       // Subject, arguments.
    kNamed,      // The value of an argument with a name.
    kSpread,     // The value after * or **, which is the name.
    kNot,
    kNegative,
    kPositive,
    kAnd,
    kOr,
    kArithmetic,  // Left, right.
    kComparison,  // The first value, then a kTest without its subject for each link of the chain.
    kCondition,   // Condition, value if true, value if false.
    kCaptured,    // Stands for the text of the block that a filter is applied to.
  };

  Type type = Type::kConstant;
  uint32_t line = 0;
  uint32_t height = 1;
  Value value;  // The constant, or the name.
  Value (*operation)(const Value& left, const Value& right) = nullptr;
  std::vector<Expression> operands;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  // The comments give the expressions, then the blocks. A target is a kVariable, a kAttribute of one, or a
  // kTuple of targets.
  enum class Type : uint8_t {
    kOutput,  // The value.
    kIf,      // Conditions; a block for each, and perhaps one for else.
    kFor,     // Target, items, perhaps a condition; body, perhaps else.
    kSet,     // Target, value; the block to capture, if the value has a kCaptured.
    kFilter,  // The filters over kCaptured; body.
    kWith,    // Target, value, target, value...; body.
    kMacro,   // Each parameter, as a kVariable or as a kNamed with its default; body.
    kCall,    // The parameters as for kMacro, then the call; body.
    kBreak,
    kContinue,
  };

  Type type = Type::kOutput;
  uint32_t line = 0;
  Value name;  // Of a macro.
  bool recursive = false;
  // Whether a macro's body mentions these variables.
  bool takes_caller = false;
  bool takes_varargs = false;
  bool takes_kwargs = false;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

struct Program {
  Block body;
  std::set<std::string, std::less<>> variables;  // Every name that is mentioned as a variable.
};

}  // namespace aprhost::jinja
