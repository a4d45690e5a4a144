// The collectives, packing, the communicator and `split`, with no bootstrap or transport. It suits
// a file that is handed a communicator.
#pragma once

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/split.hpp"
#include "lockstep/pack/buckets.hpp"
#include "lockstep/pack/layout.hpp"
#include "lockstep/pack/pack.hpp"
#include "lockstep/pack/padding.hpp"
#include "lockstep/reduce/agreement.hpp"
#include "lockstep/reduce/async.hpp"
#include "lockstep/reduce/coalesced.hpp"
#include "lockstep/reduce/coalesced_plan.hpp"
#include "lockstep/reduce/collectives.hpp"
#include "lockstep/reduce/gather.hpp"
#include "lockstep/reduce/metrics.hpp"
#include "lockstep/reduce/moments.hpp"
#include "lockstep/reduce/norm.hpp"
#include "lockstep/reduce/rebalance.hpp"
#include "lockstep/reduce/result.hpp"
#include "lockstep/reduce/scatter.hpp"
#include "lockstep/reduce/send.hpp"
#include "lockstep/reduce/uneven.hpp"
