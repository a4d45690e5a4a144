// The file of a trainer that joins the job, and so holds the rendezvous and the transports.
#include <lockstep/lockstep.hpp>

lockstep::communicator join() { return lockstep::connect(); }
