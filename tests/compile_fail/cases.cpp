// Compiles as it is. Each macro swaps in one mistake, which must fail with its own message.
#include <lockstep/embed/embed.hpp>
#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/count_tokens.hpp>
#include <lockstep/rl/gae.hpp>
#include <lockstep/rl/logprobs.hpp>
#include <lockstep/rl/response_mask.hpp>

namespace ls = lockstep;
namespace ax = ls::axis;

template <class T, class... Axes>
using tensor = ls::tensor<T, Axes...>;
using floats = tensor<float, ax::batch, ax::seq>;

static_assert(!std::is_default_constructible_v<ls::gae_args<>> &&
              !std::is_default_constructible_v<ls::token_input<ls::host>>);

struct operands {  // NOLINT(misc-use-internal-linkage): as used code, it draws no warning.
  ls::cpu_executor exec;
  floats x;
  const floats constant;
  tensor<int, ax::batch, ax::seq> ids;
  tensor<double, ax::batch, ax::seq> doubles;
  tensor<float, ax::seq, ax::batch> transposed;
  tensor<float, ax::batch, ax::seq, ax::vocab> logits;
  tensor<float, ax::batch, ax::seq, ax::feature> hidden;
  tensor<float, ax::vocab, ax::feature> table;
  ls::device_view<float, ax::batch, ax::seq> on_device;

  void use() {
#if defined(WRONG_AXES)
    ls::gae(exec, {.rewards = transposed, .values = x, .mask = x, .advantages = x});
#elif defined(WRONG_LOGITS_AXES)
    ls::token_logprobs(exec, hidden, {.tokens = ids, .logprobs = x});
#elif defined(WRONG_TABLE_AXES)
    ls::embed(exec, x, {.indices = ids, .out = hidden});
#elif defined(MISSING_AXIS)
    static_cast<void>(x.slice(ax::vocab{}, 0, 1));
#elif defined(WRONG_SPACE)
    ls::gae(exec, {.rewards = on_device, .values = x, .mask = x, .advantages = x});
#elif defined(HOST_READS_DEVICE)
    on_device(0, 0) = 1;
#elif defined(CONST_OUTPUT)
    ls::gae(exec, {.rewards = x, .values = x, .mask = x, .advantages = constant});
#elif defined(WRONG_INPUT_TYPE)
    ls::gae(exec, {.rewards = doubles, .values = x, .mask = x, .advantages = x});
#elif defined(WRONG_INDEX_TYPE)
    ls::embed(exec, table, {.indices = x, .out = hidden});
#elif defined(TEMPORARY_OPERAND)
    ls::gae(exec, {.rewards = x, .values = x, .mask = x, .advantages = floats(1, 1)});
#elif defined(TEMPORARY_LOGITS)
    ls::token_logprobs(exec, decltype(logits)(), {.tokens = ids, .logprobs = x});
#elif defined(TEMPORARY_VIEW)
    const ls::view<const float, ax::batch, ax::seq> dangling = floats(1, 1);
#elif defined(TEMPORARY_SLICE)
    const auto dangling = floats(1, 1).slice(ax::seq{}, 0, 1);
#elif defined(MISSING_FIELD) || defined(NAMED_FIELD)
    ls::gae(exec, {.rewards = x, .mask = x, .advantages = x});
#elif defined(MISSING_OUTPUT)
    ls::gae(exec, {.rewards = x, .values = x, .mask = x});
#elif defined(MISSING_INDICES)
    ls::embed(exec, table, {.out = hidden});
#elif defined(MISSING_NORMALIZER)
    ls::aggregate_loss(exec, {.losses = x, .mask = x});
#elif defined(MISSING_MASK)
    ls::gae(exec, {.rewards = x, .values = x, .advantages = x});
#elif defined(MISSING_MASKS)
    static_cast<void>(ls::count_tokens(exec, ls::local, {.label = "step"}));
#elif defined(MISSING_LIST)
    ls::response_mask(exec, {.tokens = ids, .mask = x});
#else
    ls::response_mask(exec, {.tokens = ids, .end_tokens = {2}, .mask = x});
    ls::gae(exec, {.rewards = constant, .values = x, .mask = x, .advantages = x});
    ls::token_logprobs(exec, logits, {.tokens = ids, .logprobs = x});
    ls::embed(exec, table, {.indices = ids, .out = hidden});
#endif
  }
};
