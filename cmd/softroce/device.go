package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
)

func upCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "up [INTERFACE]",
		Short: "Add an rxe device to this host (needs root)",
		Long: "Add an rxe device to this host, on INTERFACE or else on a dummy interface,\n" +
			softroce.PrivateInterface + ", that leads nowhere. This needs root and the kernel's rdma_rxe module.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			device, err := softroce.Up(cmd.Context(), strings.Join(args, ""))
			if err == nil {
				printDevice(device, "works")
			}
			return err
		},
	}
}

func downCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "down [INTERFACE]",
		Short: "Undo up (needs root)",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			devices, err := softroce.Down(strings.Join(args, ""))
			for _, device := range devices {
				printDevice(device, "removed")
			}
			if err == nil && len(devices) == 0 {
				fmt.Println("no device to remove")
			}
			return err
		},
	}
}

func statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Try a transfer on each of this host's rxe devices; fail unless one works",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			devices, err := softroce.Status(cmd.Context())
			if err != nil {
				return err
			}
			err = fmt.Errorf("%w, so softroce run will boot a VM", softroce.ErrNoDevice)
			for _, device := range devices {
				if device.Fault != nil {
					printDevice(device, device.Fault.Error())
					continue
				}
				printDevice(device, "works")
				err = nil
			}
			return err
		},
	}
}

func printDevice(device softroce.Device, state string) {
	fmt.Printf("%s on %s: %s\n", device.Name, device.Interface, state)
}
